//! Headless Chromium, driven over its DevTools pipe. It can resolve no name but loopback's.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::eventually;

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--host-resolver-rules=MAP localhost 127.0.0.1, MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    child: Child,
    pipe: BufReader<UnixStream>,
    session: Option<String>,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    /// `CHROMIUM` names the program if it is not `chromium` on the path.
    pub fn start() -> Self {
        Browser::with_preferences(json!({}))
    }

    /// With these in its profile, as if they had been chosen in its settings.
    pub fn with_preferences(preferences: Json) -> Self {
        Browser::launch(preferences, None)
    }

    /// The others take any certificate. This one checks them, and has `root` among its authorities.
    pub fn trusting(root: &Path) -> Self {
        Browser::launch(json!({}), Some(root))
    }

    fn launch(preferences: Json, root: Option<&Path>) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let profile = TempDir::new().unwrap();
        std::fs::create_dir(profile.path().join("Default")).unwrap();
        std::fs::write(profile.path().join("Default/Preferences"), preferences.to_string()).unwrap();
        if let Some(root) = root {
            let store = profile.path().join(".pki/nssdb");
            std::fs::create_dir_all(&store).unwrap();
            let mut add = Command::new("certutil");
            add.args(["-A", "-n", "test", "-t", "C,,", "-d", &format!("sql:{}", store.display()), "-i"]).arg(root);
            assert!(add.status().expect("cannot run certutil").success());
        }
        // Chromium wants the pipe on descriptors 3 and 4.
        let child = Command::new("sh")
            .args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4<&0 </dev/null"#, "sh"])
            .args(FLAGS)
            .args(root.is_none().then_some("--ignore-certificate-errors"))
            .envs(root.map(|_| ("HOME", profile.path())))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut browser = Browser { child, pipe: BufReader::new(ours), session: None, calls: 0, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        browser
    }

    pub fn phone() -> Self {
        let mut browser = Browser::start();
        let screen = json!({"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": true});
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
        self.until("document.readyState == 'complete'");
    }

    /// The value of an expression, or of the promise that it gives.
    pub fn evaluate(&mut self, expression: &str) -> Json {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true, "awaitPromise": true}))["result"]["value"].take()
    }

    #[track_caller]
    pub fn until(&mut self, condition: &str) {
        eventually(condition, || self.evaluate(condition) == true);
    }

    /// Saves `NAME.png` for a person to look at, in `screenshots` under Cargo's folder for test output.
    pub fn screenshot(&mut self, name: &str) {
        let image = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        let png = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, image["data"].as_str().unwrap()).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), png).unwrap();
    }

    /// Any DevTools method. The result is null if it failed, as a call does while the page is changing.
    pub fn call(&mut self, method: &str, parameters: Json) -> Json {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            message["sessionId"] = session.as_str().into();
        }
        write!(self.pipe.get_mut(), "{message}\0").expect("Chromium is not running (scripts/test installs it)");
        loop {
            let mut reply = Vec::new();
            self.pipe.read_until(0, &mut reply).expect("Chromium does not answer");
            assert_eq!(reply.pop(), Some(0), "Chromium is not running (scripts/test installs it)");
            let mut reply: Json = serde_json::from_slice(&reply).unwrap();
            if reply["id"] == self.calls {
                return reply["result"].take();
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
