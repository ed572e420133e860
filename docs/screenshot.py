"""Takes docs/dashboard.png from the demo. It needs `chromium` on PATH.

python docs/screenshot.py
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright


def main():
    if not (chromium := shutil.which("chromium")):
        sys.exit("there is no chromium on PATH")
    command = [sys.executable, "-m", "memsheriff", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as demo:
        try:
            urls = (re.search(r"http://\S+/investigations/\d+", line) for line in demo.stderr)
            if not (url := next(filter(None, urls), None)):
                sys.exit("the demo ended before it served its report")
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=chromium)
                page = browser.new_page(viewport={"width": 1280, "height": 1230}, device_scale_factor=1.5)
                page.goto(url[0])
                page.screenshot(path=Path(__file__).with_name("dashboard.png"))
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()
