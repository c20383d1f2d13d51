//! Divides a request's rows into parts that each fit a batch, and waste little on padding.

use std::cmp::Reverse;

/// The limits on one part of a request. A row that exceeds them alone is still a part.
#[derive(Clone, Copy, Debug)]
pub struct RequestPartLimits {
    pub max_rows: usize,
    /// The most work: rows times the size of the largest.
    pub max_work: usize,
    /// The most work that may be padding. Up to what a separate run would cost, padding is the cheaper.
    pub max_padding: usize,
}

/// The rows of a request that are queued and run together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowGroup {
    /// The rows' positions in their request, ascending.
    pub rows: Vec<usize>,
    /// The size of the largest row, to which the others are padded.
    pub row_size: usize,
}

/// Groups rows of the given sizes, largest first. Rows of one size keep their order.
pub fn partition(row_sizes: &[usize], limits: RequestPartLimits) -> Vec<RowGroup> {
    let mut order: Vec<usize> = (0..row_sizes.len()).collect();
    order.sort_by_key(|&row| Reverse(row_sizes[row]));
    let mut groups: Vec<RowGroup> = Vec::new();
    let mut padding = 0;
    for row in order {
        let size = row_sizes[row];
        let has_room = |group: &&mut RowGroup| {
            let rows = group.rows.len() + 1;
            rows <= limits.max_rows
                && rows.saturating_mul(group.row_size) <= limits.max_work
                && padding + group.row_size - size <= limits.max_padding
        };
        if let Some(group) = groups.last_mut().filter(has_room) {
            padding += group.row_size - size;
            group.rows.push(row);
        } else {
            padding = 0;
            groups.push(RowGroup { rows: vec![row], row_size: size });
        }
    }
    groups.iter_mut().for_each(|group| group.rows.sort_unstable());
    groups
}
