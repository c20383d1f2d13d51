//! Shapley values, by the path-dependent algorithm of Lundberg, Erion and Lee (arXiv:1802.03888). Treelite has none.

use nereid_status::{Error, Result};

use crate::ffi::{float, integer};
use crate::forest::Forest;
use crate::tree::{NodeKind, Tree};

/// Bounds the recursion.
const MAX_DEPTH: usize = 256;

/// Explains a forest's raw scores. Each class of a row gets a value for each feature, and then the expected score.
pub(crate) struct ShapExplainer {
    trees: Vec<ScaledTree>,
    expected: Vec<f64>,
}

struct ScaledTree {
    tree: Tree,
    /// The class that a leaf's first value belongs to.
    first_class: usize,
    /// The tree's weight in its forest.
    scale: f64,
}

/// A feature that the splits above a node have tested.
#[derive(Clone, Copy)]
struct PathFeature {
    feature: usize,
    /// The share of the training data that passes those splits.
    share: f64,
    /// Whether the row passes them.
    is_passed: bool,
}

/// The features above a node, and for each size of a subset of them, the weight of those subsets.
#[derive(Clone)]
struct FeaturePath {
    features: Vec<PathFeature>,
    weights: Vec<f64>,
}

impl ShapExplainer {
    pub(crate) fn new(forest: &Forest) -> Result<Self> {
        let refuse = |cause: &str| {
            Error::unsupported(format!("the model cannot give Shapley values, since {cause}"))
                .with_help("remove the output 'treeshap_output' from the config")
        };
        if forest.targets > 1 {
            return Err(refuse("it has several targets"));
        }
        let class_ids = forest.header(c"class_id", integer)?;
        let averages = forest.header(c"average_tree_output", integer)? == [1];
        let mut expected = forest.header(c"base_scores", float)?;
        expected.truncate(forest.classes);
        let mut trees = Vec::new();
        for (index, &class) in class_ids.iter().enumerate() {
            let tree = Tree::read(forest, index)?;
            if tree.0.iter().any(|node| node.depth > MAX_DEPTH) {
                return Err(refuse(&format!("a tree is deeper than {MAX_DEPTH}")));
            }
            if tree.0.len() > 1 && !tree.0.iter().all(|node| node.cover.is_some_and(|cover| cover > 0.0)) {
                return Err(refuse("its file does not say how much training data reached each node"));
            }
            let peers = if averages { class_ids.iter().filter(|&&other| other == class).count() } else { 1 };
            let scaled = ScaledTree { tree, first_class: class.max(0) as usize, scale: 1.0 / peers as f64 };
            scaled.add_expected(0, scaled.scale, &mut expected[scaled.first_class..]);
            trees.push(scaled);
        }
        Ok(Self { trees, expected })
    }

    pub(crate) fn explain(&self, row: &[f32]) -> Vec<f64> {
        let width = row.len() + 1;
        let mut values = vec![0.0; self.expected.len() * width];
        for (class, &expected) in values.chunks_mut(width).zip(&self.expected) {
            class[row.len()] = expected;
        }
        for tree in &self.trees {
            let path = FeaturePath { features: Vec::new(), weights: vec![1.0] };
            tree.add_contributions(0, path, row, &mut values[tree.first_class * width..]);
        }
        values
    }
}

impl ScaledTree {
    fn share(&self, parent: usize, child: usize) -> f64 {
        let cover = |id: usize| self.tree.0[id].cover.expect("a tree with splits has covers");
        cover(child) / cover(parent)
    }

    fn add_expected(&self, id: usize, weight: f64, classes: &mut [f64]) {
        match &self.tree.0[id].kind {
            NodeKind::Leaf(leaf) => classes.iter_mut().zip(leaf).for_each(|(sum, value)| *sum += weight * value),
            NodeKind::Split(split) => {
                for child in [split.left, split.left + 1] {
                    self.add_expected(child, weight * self.share(id, child), classes);
                }
            }
        }
    }

    fn add_contributions(&self, id: usize, mut path: FeaturePath, row: &[f32], values: &mut [f64]) {
        match &self.tree.0[id].kind {
            NodeKind::Leaf(leaf) => {
                for &tested in &path.features {
                    let weight: f64 = path.weights_without(tested).sum();
                    let effect = weight * (f64::from(tested.is_passed) - tested.share) * self.scale;
                    for (class, value) in values.chunks_mut(row.len() + 1).zip(leaf) {
                        class[tested.feature] += effect * value;
                    }
                }
            }
            NodeKind::Split(split) => {
                let above = path.remove(split.feature);
                let taken = split.left + usize::from(!split.goes_left(row[split.feature]));
                for child in [split.left, split.left + 1] {
                    let share = above.share * self.share(id, child);
                    let tested = PathFeature { share, is_passed: above.is_passed && child == taken, ..above };
                    self.add_contributions(child, path.with(tested), row, values);
                }
            }
        }
    }
}

impl FeaturePath {
    fn with(&self, added: PathFeature) -> Self {
        let count = self.weights.len();
        let weight = |size: usize| {
            let absent = self.weights.get(size).map_or(0.0, |weight| weight * added.share * (count - size) as f64);
            let present = if added.is_passed && size > 0 { self.weights[size - 1] * size as f64 } else { 0.0 };
            (absent + present) / (count + 1) as f64
        };
        Self { features: [&self.features[..], &[added]].concat(), weights: (0..=count).map(weight).collect() }
    }

    /// Undoes `with` on the weights, from the largest subsets to the smallest.
    fn weights_without(&self, removed: PathFeature) -> impl Iterator<Item = f64> {
        let count = self.features.len();
        let whole = (count + 1) as f64;
        (0..count).rev().scan(0.0, move |larger: &mut f64, size| {
            *larger = if removed.is_passed {
                (self.weights[size + 1] * whole - *larger * removed.share * (count - size - 1) as f64)
                    / (size + 1) as f64
            } else {
                self.weights[size] * whole / (removed.share * (count - size) as f64)
            };
            Some(*larger)
        })
    }

    /// Takes a feature off the path, since it may be there only once. One that is not there has passed every split.
    fn remove(&mut self, feature: usize) -> PathFeature {
        let Some(index) = self.features.iter().position(|tested| tested.feature == feature) else {
            return PathFeature { feature, share: 1.0, is_passed: true };
        };
        self.weights = self.weights_without(self.features[index]).collect();
        self.weights.reverse();
        self.features.remove(index)
    }
}
