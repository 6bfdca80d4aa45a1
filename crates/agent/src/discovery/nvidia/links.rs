//! Reads the matrix of `nvidia-smi topo -m`, in which `NV4` stands between two cards that NVLink joins.

use itertools::Itertools;

/// The cards' indices, in groups within which links lead from any card to any other.
pub(super) fn groups(matrix: &str) -> Vec<Vec<u32>> {
    let mut groups: Vec<Vec<u32>> = Vec::new();
    for line in matrix.lines() {
        let mut cells = line.split_whitespace();
        let Some(Ok(index)) =
            cells.next().and_then(|name| name.strip_prefix("GPU")).map(str::parse)
        else {
            continue;
        };
        let linked =
            (0..).zip(cells).filter(|(_, cell)| cell.starts_with("NV")).map(|(other, _)| other);
        let group: Vec<_> = linked.chain([index]).collect();
        let joined =
            groups.extract_if(.., |other| other.iter().any(|it| group.contains(it))).concat();
        groups.push(group.into_iter().chain(joined).sorted().dedup().collect());
    }
    groups.retain(|group| group.len() > 1);
    groups.sort();
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_are_grouped_by_their_links_and_network_cards_are_passed_over() {
        let matrix = "\t\u{1b}[4mGPU0\tGPU1\tGPU2\tGPU3\tGPU4\tNIC0\tCPU Affinity\u{1b}[0m
GPU0\t X \tSYS\tNV4\tSYS\tSYS\tPIX\t0-7
GPU1\tSYS\t X \tSYS\tNV12\tSYS\tSYS\t8-15
GPU2\tNV4\tSYS\t X \tSYS\tSYS\tSYS\t0-7
GPU3\tSYS\tNV12\tSYS\t X \tSYS\tSYS\t8-15
GPU4\tSYS\tSYS\tSYS\tSYS\t X \tSYS\t8-15
NIC0\tPIX\tSYS\tSYS\tSYS\tSYS\t X

  NV#  = bonded links";
        assert_eq!(groups(matrix), [[0, 2], [1, 3]]);
    }
}
