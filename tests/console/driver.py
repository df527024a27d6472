"""A page object for the console. It locates elements by their accessible labels."""

import re

TIMEOUT_MILLISECONDS = 200_000  # the first job compiles its kernels
_HTTP_ERROR_PATTERN = re.compile(
    r"Failed to load resource: the server responded with a status of (\d+)"
)


class ConsoleDriver:
    def __init__(self, page):
        self.page, self.url = page, None
        self.expected_error_statuses = set()
        self._errors = []
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        # Chromium reports each violation of the content security policy as a console error.
        page.on(
            "console", lambda message: message.type == "error" and self._errors.append(message.text)
        )
        page.on("pageerror", lambda error: self._errors.append(error.stack))
        page.on("dialog", self._handle_dialog)

    def pop_errors(self):
        """Return the errors logged since the last call, other than `expected_error_statuses`."""

        def is_expected(text):
            match = _HTTP_ERROR_PATTERN.match(text)
            return match and int(match[1]) in self.expected_error_statuses

        errors, self._errors = self._errors, []
        return [text for text in errors if not is_expected(text)]

    def open_console(self, server, route="", *, width=1100, color_scheme="light"):
        self.url, self.expected_error_statuses = server.url, set()
        self.page.set_viewport_size({"width": width, "height": 700})
        self.page.emulate_media(color_scheme=color_scheme)
        self.open_route(route)
        return self

    def open_route(self, route):
        self.page.goto(f"{self.url}/#/{route}")

    def wait_for_text(self, text):
        locator = self.page.get_by_text(text).filter(visible=True).first
        locator.wait_for()
        return locator

    def click_button(self, name):
        self.get_button(name).first.click()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click_link(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True)

    def open_tab(self, name):
        """Open a tab and wait until its content has loaded."""
        self.click_link(name)
        self.page.locator(".tabs [aria-current]", has_text=name).wait_for()
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.locator("[aria-busy]").first.wait_for(state="detached")

    def get_texts(self, selector):
        self.page.locator(selector).first.wait_for()
        return self.page.locator(selector).all_inner_texts()

    def choose_file(self, name, content):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        self.page.locator("input[type=file]").set_input_files(file)

    def download_text(self, button):
        with self.page.expect_download() as download:
            self.click_button(button)
        return download.value.path().read_text()

    def tab_to(self, locator):
        """Move the focus to `locator` with the Tab key only."""
        locator.wait_for()
        for _ in range(30):
            self.page.keyboard.press("Tab")
            if locator.and_(self.page.locator(":focus")).count():
                return
        raise AssertionError(f"The Tab key does not reach {locator}")

    def has_horizontal_overflow(self):
        page = self.page.locator("html")
        return page.evaluate("page => page.scrollWidth > page.clientWidth")

    def _handle_dialog(self, dialog):
        if dialog.type != "confirm":
            self._errors.append(f"A script opened a dialog: {dialog.message}")
        dialog.accept()
