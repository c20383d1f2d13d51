//! One tree, copied out of Treelite. Reading it checks every index, which Treelite's own walk trusts.

use std::ops::Range;

use nereid_status::Result;

use crate::ffi::{float, integer};
use crate::forest::{Forest, damaged};

/// Treelite's `TreeNodeType` of a split on categories.
const CATEGORICAL: i64 = 2;

/// The nodes that the root leads to. The root is first.
pub(crate) struct Tree(pub(crate) Vec<Node>);

pub(crate) struct Node {
    pub(crate) kind: NodeKind,
    pub(crate) depth: usize,
    /// How much of the training data reached the node, if the file says.
    pub(crate) cover: Option<f64>,
}

pub(crate) enum NodeKind {
    /// One value, or one for each output.
    Leaf(Vec<f64>),
    Split(Split),
}

pub(crate) struct Split {
    pub(crate) feature: usize,
    /// The left child. The right one follows it.
    pub(crate) left: usize,
    missing_goes_left: bool,
    test: SplitTest,
}

enum SplitTest {
    /// `operator` is Treelite's `Operator`.
    Threshold {
        operator: i64,
        threshold: f64,
    },
    Categories {
        listed: Vec<i64>,
        listed_go_left: bool,
    },
}

impl Split {
    pub(crate) fn goes_left(&self, value: f32) -> bool {
        let value = f64::from(value);
        match self.test {
            _ if value.is_nan() => self.missing_goes_left,
            SplitTest::Threshold { operator, threshold } => match operator {
                1 => value == threshold,
                2 => value < threshold,
                3 => value <= threshold,
                4 => value > threshold,
                _ => value >= threshold,
            },
            SplitTest::Categories { ref listed, listed_go_left } => {
                (value >= 0.0 && listed.contains(&(value as i64))) == listed_go_left
            }
        }
    }
}

impl Tree {
    pub(crate) fn read(forest: &Forest, index: usize) -> Result<Self> {
        let integers = |name| forest.tree_field(index, name, integer);
        let floats = |name| forest.tree_field(index, name, float);
        let arrays = TreeArrays {
            node_type: integers(c"node_type")?,
            children: [integers(c"cleft")?, integers(c"cright")?],
            split_index: integers(c"split_index")?,
            default_left: integers(c"default_left")?,
            operator: integers(c"cmp")?,
            threshold: floats(c"threshold")?,
            leaf_value: floats(c"leaf_value")?,
            leaf_vector: floats(c"leaf_vector")?,
            leaf_vector_bounds: [integers(c"leaf_vector_begin")?, integers(c"leaf_vector_end")?],
            category_list: integers(c"category_list")?,
            category_bounds: [integers(c"category_list_begin")?, integers(c"category_list_end")?],
            categories_go_right: integers(c"category_list_right_child")?,
            covers: [
                (integers(c"sum_hess_present")?, floats(c"sum_hess")?),
                (integers(c"data_count_present")?, integers(c"data_count")?.iter().map(|&rows| rows as f64).collect()),
            ],
        };
        let leaf_size = forest.header(c"leaf_vector_shape", integer)?.into_iter().fold(1, i64::saturating_mul);
        let tree = arrays.walk(forest.features, leaf_size);
        tree.ok_or_else(|| {
            damaged(format_args!("tree {index} has a loop, or refers to a node or a feature that it lacks"))
        })
    }
}

/// A tree as Treelite stores it, with an element for each node in most arrays.
struct TreeArrays {
    node_type: Vec<i64>,
    children: [Vec<i64>; 2],
    split_index: Vec<i64>,
    default_left: Vec<i64>,
    operator: Vec<i64>,
    threshold: Vec<f64>,
    leaf_value: Vec<f64>,
    leaf_vector: Vec<f64>,
    leaf_vector_bounds: [Vec<i64>; 2],
    category_list: Vec<i64>,
    category_bounds: [Vec<i64>; 2],
    categories_go_right: Vec<i64>,
    /// Whether each node has a cover, and its value: first by the sum of Hessians, then by the count of rows.
    covers: [(Vec<i64>, Vec<f64>); 2],
}

impl TreeArrays {
    /// `None` if an index is out of range, or a node is reached twice.
    fn walk(&self, features: usize, leaf_size: i64) -> Option<Tree> {
        let mut is_reached = vec![false; self.node_type.len()];
        let mut queue = vec![(0, 0)];
        let mut nodes = Vec::new();
        while let Some(&(id, depth)) = queue.get(nodes.len()) {
            if std::mem::replace(is_reached.get_mut(id)?, true) {
                return None;
            }
            let kind = if *self.children[0].get(id)? == -1 {
                NodeKind::Leaf(self.leaf(id, leaf_size)?)
            } else {
                let split = self.split(id, queue.len()).filter(|split| split.feature < features)?;
                for side in &self.children {
                    queue.push((index_at(side, id)?, depth + 1));
                }
                NodeKind::Split(split)
            };
            let cover = self.covers.iter().find(|(present, _)| present.get(id) == Some(&1));
            nodes.push(Node { kind, depth, cover: cover.and_then(|(_, values)| values.get(id).copied()) });
        }
        Some(Tree(nodes))
    }

    fn leaf(&self, id: usize, size: i64) -> Option<Vec<f64>> {
        match self.leaf_vector.get(range_at(&self.leaf_vector_bounds, id)?)? {
            [] => Some(vec![*self.leaf_value.get(id)?]),
            values => (values.len() as i64 == size).then(|| values.to_vec()),
        }
    }

    fn split(&self, id: usize, left: usize) -> Option<Split> {
        let test = if self.node_type[id] == CATEGORICAL {
            SplitTest::Categories {
                listed: self.category_list.get(range_at(&self.category_bounds, id)?)?.to_vec(),
                listed_go_left: *self.categories_go_right.get(id)? == 0,
            }
        } else {
            SplitTest::Threshold { operator: *self.operator.get(id)?, threshold: *self.threshold.get(id)? }
        };
        let missing_goes_left = *self.default_left.get(id)? != 0;
        Some(Split { feature: index_at(&self.split_index, id)?, left, missing_goes_left, test })
    }
}

fn index_at(array: &[i64], id: usize) -> Option<usize> {
    usize::try_from(*array.get(id)?).ok()
}

fn range_at([begin, end]: &[Vec<i64>; 2], id: usize) -> Option<Range<usize>> {
    Some(index_at(begin, id)?..index_at(end, id)?)
}
