use crate::{lab::outside_data, placement::twelve_jobs_share_four_cards};

#[tokio::test]
#[ignore = "needs the outside data"]
async fn a_real_hosts_four_k80s_are_shared_in_pci_order() {
    let file = outside_data("discovery/nvidia-xml/pai-nvidia_smi_out_of_order.xml");
    twelve_jobs_share_four_cards(&file).await;
}
