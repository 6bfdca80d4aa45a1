//! How a real browser draws colours, progress bars and hostile output in a log.

use serde_json::json;

use super::chromium::Chromium;
use crate::lab::{Lab, until};

const OUTPUT: &str = "document.querySelector('#log pre')";

/// Gives each coloured span's text, its colour, and its contrast with the log's background.
const COLOURS: &str = "(() => {
    const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
    const rgb = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
    };
    const light = (colour) => rgb(colour).map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, it, at) => sum + it * [0.2126, 0.7152, 0.0722][at], 0.05);
    const paper = light(getComputedStyle(document.querySelector('#log pre')).backgroundColor);
    return [...document.querySelectorAll('#log .ink')].map((span) => {
        const { color } = getComputedStyle(span);
        return [span.textContent, rgb(color), Math.max(light(color) / paper, paper / light(color))];
    });
})()";

async fn open_job(lab: &Lab, browser: &Chromium, script: &str) {
    lab.write("job.sh", script);
    let id = lab.submit("-- sh job.sh").await;
    browser.goto(&format!("/jobs/{id}")).await.unwrap();
}

async fn signed_in(lab: &Lab) -> Chromium {
    let (_up, browser) = tokio::join!(lab.up(""), Chromium::start(lab));
    browser.goto(lab.ok("web").await.trim()).await.unwrap();
    browser
}

#[tokio::test]
async fn bars_are_drawn_over_themselves_and_colours_are_readable_in_both_themes() {
    let lab = Lab::new();
    let browser = signed_in(&lab).await;
    let first = [
        // Two bars, nested as tqdm nests them.
        "\repoch 0/2\n\rbatch 0/9\x1b[A\n\rbatch 9/9\x1b[A\repoch 2/2\n\n",
        // Two tasks, drawn again as rich draws them.
        "\x1b[?25lfetching ━╺━ 10%\nunpacking ╺━━ 0%\r\x1b[2K\x1b[1A\x1b[2Kfetch ━━━\nunpack ━━━\n\x1b[?25h",
        // Keras goes back with backspaces.
        "1/3 [>..]\x08\x08\x08\x08\x08\x08\x08\x08\x08\r3/3 [===]\n",
        "\x1b[1;31mred\x1b[0m \x1b[38;5;46mgreen\x1b[39m \x1b[38;2;0;0;90mblue\x1b[m ",
        "\x1b[30mblack\x1b[97mwhite\x1b[93myellow\x1b[m\n",
        "\x1b]0;title\x07\x1b]8;;http://link.invalid\x1b\\<b>link</b>\x1b]8;;\x1b\\\x1b[2J\x1b[H\n",
        "waiting \x1b[38;",
    ];
    lab.write("first", first.concat());
    lab.write("second", b"5;201mcut \xe2\x94");
    lab.write("third", b"\x81\x1b[m end\n");
    let [one, two] = ["one", "two"].map(|name| lab.until_there_is(name));
    open_job(&lab, &browser, &format!("cat first; {one}; cat second; {two}; cat third")).await;

    for (text, signal) in [("waiting", "one"), ("waiting cut", "two")] {
        browser.sees("#log", text).await;
        lab.write(signal, "");
    }
    browser.sees("#log", " end").await;
    assert_eq!(
        browser.value(&format!("{OUTPUT}.textContent")).await,
        "epoch 2/2\nbatch 9/9\nfetch ━━━\nunpack ━━━\n3/3 [===]\nred green blue blackwhiteyellow\n\
         <b>link</b>\nwaiting cut ━ end\n"
    );
    let others = format!("{OUTPUT}.querySelector(':not(span)')");
    let weight = format!("getComputedStyle({OUTPUT}.querySelector('.ink')).fontWeight");
    assert_eq!(
        browser.value(&format!("[{others}, {weight}, document.title]")).await,
        json!([null, "700", "Job 2 · Accelbus"])
    );

    for is_dark in [false, true] {
        if is_dark {
            browser.become_a_dark_phone().await;
        }
        let spans: Vec<(String, [u8; 3], f64)> =
            serde_json::from_value(browser.value(COLOURS).await).unwrap();
        let texts = Vec::from_iter(spans.iter().map(|(text, ..)| text.as_str()));
        assert_eq!(texts, ["red", "green", "blue", "black", "white", "yellow", "cut ━"]);
        for (channel, (text, rgb, _)) in spans[..3].iter().enumerate() {
            assert_eq!(rgb.iter().max(), Some(&rgb[channel]), "{text} is {rgb:?}");
        }
        assert!(spans.iter().all(|(.., contrast)| *contrast > 4.0), "{spans:?}");
    }
    assert_eq!(browser.complaints().await, json!([]));

    // A running job that has printed only a bar on standard error opens on that.
    open_job(&lab, &browser, "printf '\\r1/2\\r2/2' >&2; sleep 600").await;
    browser.sees("#log .has-text", "Errors").await;
    browser.refresh().await.unwrap();
    browser.sees("#log", "2/2").await;
}

#[tokio::test]
async fn a_flood_of_output_leaves_a_small_page_that_shows_its_end() {
    let lab = Lab::new();
    let browser = signed_in(&lab).await;
    lab.write(
        "colours",
        "\x1b[31ma\x1b[32mb\x1b[65535C\x1b[1K\x1b[65535A\x1b[65535B".repeat(10_000),
    );
    let script = format!(
        "echo start; {}; cat colours; head -c 30000000 /dev/zero | tr '\\0' x; printf '\\033]0;\\n'; seq 9000; echo finish",
        lab.until_there_is("go")
    );
    open_job(&lab, &browser, &script).await;
    browser.sees("#log", "start").await;
    lab.write("go", "");

    let has_ended = format!("{OUTPUT}.textContent.endsWith('\\n9000\\nfinish\\n')");
    until("the end of the log is shown", async || browser.value(&has_ended).await == true).await;
    let size = format!("[{OUTPUT}.childElementCount, {OUTPUT}.hasAttribute('data-cut')]");
    assert_eq!(browser.value(&size).await, json!([5000, true]));
}
