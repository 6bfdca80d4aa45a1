//! Real JupyterLab, in a real browser on a laptop.

use fantoccini::{Locator, key::Key};

use super::{forward::printed_port, laptop::Laptop};
use crate::{
    lab::{Lab, eventually, in_repository},
    web::chromium::Chromium,
};

#[tokio::test]
#[ignore = "needs JupyterLab: scripts/dev notebook"]
async fn a_cell_that_is_run_in_a_laptops_browser_sees_the_jobs_card_as_root() {
    let lab = Lab::with("--simulate-gpus T4,H100").await;
    let laptop = Laptop::of(&lab).await;
    lab.write("laptop/project/README", "");
    // The manual's line. Jupyter must be told that it may run as root, and not to ask the internet for news.
    let manual = std::fs::read_to_string(in_repository("docs/interactive.md")).unwrap();
    let line = manual.lines().find(|line| line.contains("jupyter lab")).unwrap();
    let more = "--allow-root --LabApp.news_url=None --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate --LabApp.extension_manager=readonly";
    let path = format!("{}:/usr/bin:/bin", in_repository(".dev/jupyter/bin").display());
    let line = line
        .replace("accelbus run", &format!("$0 run --upload --env PATH={path}"))
        .replace("--gpu 1", "--gpu H100");
    let mut run =
        laptop.spawn(&format!("cd project; exec {} {more}'", line.trim_end_matches('\'')));
    let port = printed_port(&mut run).await;
    let printed = format!("http://127.0.0.1:{port}/lab?token=");
    let token = eventually("Jupyter prints its address", async || {
        Some(run.printed()[1].split_once(&printed)?.1.split_once('\n')?.0.to_owned())
    })
    .await;

    laptop.enter();
    let browser = Chromium::start(&lab).await;
    browser.goto(&format!("{printed}{token}")).await.unwrap();
    browser.sees(".jp-LauncherCard[data-category=Notebook]", "Python 3").await;
    browser.click(".jp-LauncherCard[data-category=Notebook]").await;
    browser.sees("#jp-main-statusbar", "Idle").await;
    let cell = browser.find(Locator::Css(".jp-Notebook .cm-content")).await.unwrap();
    let code =
        "!echo card $CUDA_VISIBLE_DEVICES of job $ACCELBUS_JOB_ID $ACCELBUS_ACCELERATORS_JSON";
    cell.send_keys(&format!("{code}{}{}", Key::Shift, Key::Enter)).await.unwrap();

    browser.sees(".jp-OutputArea-output", "card 1 of job 2").await;
    browser.sees(".jp-OutputArea-output", "H100").await;
    assert_eq!(run.ctrl_c().await.status, 130);
}
