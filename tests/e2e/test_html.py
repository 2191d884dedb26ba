"""The HTML report in Chromium, whose developer tools also read the Perfetto export."""

import json
import re
from collections import Counter

import machine
from browser import Browser
from mixture import NAME, MixtureCase

PAINTED = """[...document.querySelectorAll(".chart canvas")].map(canvas => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return pixels.filter((value, i) => i % 4 === 3 && value).length / (pixels.length / 4);
})"""
PLACE = """(() => {
    byId("timeline").scrollIntoView({block: "center"});
    const chart = charts.get("timeline"), box = chart.over.getBoundingClientRect();
    return [box.left + chart.valToPos(AT, "x"), box.top + chart.valToPos(TOTAL, "y")];
})()"""
READ_TRACE = """(async () => {
    const {TraceModel} = await import(location.href);
    const model = TraceModel.Model.createWithAllHandlers();
    await model.parse(TRACE.traceEvents);
    const parsed = model.parsedTrace().data || model.parsedTrace();
    return [...parsed.Renderer.processes.values()].flatMap(process => [...process.threads.values()])
        .map(track => [track.name, [...track.tree.roots].map(slice => slice.entry.name)]);
})()"""


class Html(MixtureCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def show(self, *arguments, **window):
        self.page = self.path(".html")
        self.whylate("report", "--html", self.page, *arguments)
        self.browser.open(self.page.as_uri(), **window)
        self.assert_clean()

    def assert_clean(self):
        self.browser.value("0")
        self.assertEqual((self.browser.complaints, self.browser.requests),
                         ([], [self.page.as_uri()]))

    def chosen(self):
        return int(re.match(r"#(\d+)", self.browser.texts("#spike-title")[0])[1])

    def listed(self):
        ids = self.browser.value("[...byId('spikes').children].map(option => option.id)")
        return [int(name.removeprefix("spike-")) for name in ids]

    def type(self, field, text):
        self.browser.value(f"byId('{field}').focus()")
        self.browser.call("Input.insertText", text=text)

    def spikes(self, recording, *options):
        """Those of the service that the page shows, the worst first."""
        service = self.browser.value("service().name")
        spikes = self.export(recording, "--spikes", "--service", service, *options)
        return sorted(spikes, key=lambda m: -m["verdict"]["excess_ns"])

    def test_the_page_shows_the_analysis_and_names_stay_text(self):
        recording = self.mixture()
        self.show(recording, "--pid", 100, theme="dark")
        browser, summary = self.browser, self.report(recording, "--pid", 100)
        self.assertRegex(browser.texts("h1")[0],
                         rf"^{summary['spikes']} of 3,000 requests served were late, and for \d+% "
                         rf"of the delay another task had the CPU .*{re.escape(NAME)} \(pid 812\)")
        for selector in ("title", "#subject", "#spike-title", "#causes", "#facts", "#blind-spots",
                         "#operations", "#operation", "#spikes", "#waterfall"):
            self.assertIn(NAME, browser.texts(selector)[0])
        self.assertEqual((browser.texts("img"), len(browser.texts("script"))), ([], 3))
        self.assertEqual(browser.texts("#causes tbody td:last-child"),
                         [row["next_step"] for row in summary["causes"]])
        self.assertEqual(browser.value("view().bins.reduce((sum, bin) => sum + bin[2], 0)"), 3000)

        modes = [text for text in browser.texts("#patterns li") if text.startswith("Mode: ")]
        self.assertEqual(len(modes), len(summary["modes"]))
        self.assertGreater(len(modes), 1)

        worst = self.spikes(recording)[0]
        self.assertEqual(self.chosen(), worst["number"])
        self.assertEqual(browser.texts("#waterfall .stage td:nth-child(2)"),
                         [stage["name"] for stage in worst["stages"]])
        start = browser.value("document.querySelector('.evidence .bar').style.left")
        self.assertAlmostEqual(
            float(start.rstrip("%")) / 100,
            (worst["evidence"][0]["start_ns"] - worst["start_ns"]) / worst["total_ns"], places=4)

        background = "getComputedStyle(document.body).backgroundColor"
        dark = browser.value(background)
        browser.press("#theme", "Enter")
        self.assertLess(*(int(re.search(r"\d+", colour)[0])
                          for colour in (dark, browser.value(background))))
        self.assert_clean()

    def test_filters_agree_with_the_command_line_and_keys_work(self):
        recording = self.mixture(late_percent=5)
        self.show(recording)
        browser, everything = self.browser, [m["number"] for m in self.spikes(recording)]
        self.assertEqual(self.listed(), everything)
        browser.press("#spikes", "ArrowDown", "ArrowDown")
        self.assertEqual(self.chosen(), everything[2])

        browser.press("#legend [value=irq]", "Enter")
        self.type("flow", "10.0.1.2")
        self.type("from", "0.2")
        options = browser.texts("#drawn code")[0].split()[:6]
        self.assertEqual(options, ["--from", "0.2s", "--flow", "10.0.1.2", "--cause", "irq"])
        expected = [m["number"] for m in self.spikes(recording, *options)]
        self.assertTrue(0 < len(expected) < len(everything))
        self.assertEqual(self.listed(), expected)
        browser.press("#reset", "Enter")
        self.assertEqual(self.listed(), everything)

        browser.press("#causes tbody tr:nth-child(2) button", "Enter")
        cause = self.report(recording)["causes"][1]["cause"]
        self.assertEqual(self.chosen(),
                         self.report(recording, "--explain", "worst", "--cause", cause)["number"])
        finding = self.report(recording)["findings"][0]
        self.assertIn(finding["text"], browser.texts("#findings td")[1])
        browser.press("#findings button", "Enter")
        self.assertEqual(self.chosen(), finding["example"])
        self.assert_clean()

    def test_charts_are_painted_and_take_the_pointer(self):
        if not machine.has_uplot():
            self.skipTest("uPlot has not been fetched")
        recording = self.mixture(late_percent=1)
        self.show(recording)
        browser, spikes = self.browser, self.spikes(recording)
        self.assertIn("Permission is hereby granted", browser.texts("#licence")[0])
        self.assertEqual([share > 0.01 for share in browser.value(PAINTED)], [True] * 3)

        def place(at, total):
            return browser.value(PLACE.replace("AT", str(at)).replace("TOTAL", str(total)))
        spot = place(spikes[3]["start_ns"] - 1000 * 10**9, spikes[3]["total_ns"])
        browser.drag(spot, spot)
        self.assertEqual(self.chosen(), spikes[3]["number"])
        in_time = sorted(m["number"] for m in spikes)
        at = in_time.index(self.chosen())
        browser.press("#timeline", "ArrowLeft", "ArrowLeft", "ArrowRight")
        self.assertEqual(self.chosen(), in_time[max(at - 2, 0) + 1])

        browser.drag(place(4e8, 50000), place(8e8, 50000))
        for field, seconds in ("from", 0.4), ("to", 0.8):
            self.assertAlmostEqual(browser.value(f"+byId('{field}').value"), seconds, delta=0.01)
        self.assertLess(len(self.listed()), len(spikes))
        browser.press("#timeline", "+", "-", "Escape")
        self.assertEqual(len(self.listed()), len(spikes))
        self.assert_clean()

    def test_no_messages_and_one_on_a_narrow_screen(self):
        recording = self.mixture(1, 0)
        self.show(recording, "--pid", 9)
        self.assertEqual(self.browser.texts("h1"), ["No messages match the filter."])
        self.show(recording, width=380)
        self.assertIn("None of 1 request served was late", self.browser.texts("h1")[0])
        self.assertEqual(self.browser.value("document.documentElement.scrollWidth"), 380)

    def test_pools_and_services_with_no_times_are_drawn(self):
        rows = [(f"rare{n}", True) for n in range(255)] + [("untimed", False)] * 2
        table, recording = self.path(".csv"), self.path()
        table.write_text("stream,sw_ts,app_ts\n" + "".join(
            f"{stream},{n * 10**6 - 2000 if is_timed else ''},{n * 10**6}\n"
            for n, (stream, is_timed) in enumerate(rows + [("busy", True)] * 9, 1)))
        self.whylate("import", table, "-o", recording)
        self.show(recording)
        for name, parts in [("stamps #256", []), ("(other services)", ["histogram", "stages"]),
                            ("(displaced services)", ["histogram"])]:
            self.assertEqual(self.browser.value(f"""
                byId("service").value = data.summary.services.findIndex(s => s.name === "{name}");
                byId("service").dispatchEvent(new Event("change"));
                ["histogram", "stages"].filter(id => !byId(id).parentElement.hidden)"""), parts)
        self.assert_clean()

    def test_the_developer_tools_read_the_perfetto_export(self):
        recording = self.mixture(400, 10)
        trace = self.whylate("export", recording, "--format", "perfetto").summary
        self.browser.open("devtools://devtools/bundled/models/trace/trace.js")
        found = Counter((track.split()[-1], name) for track, slices in
                        self.browser.value(READ_TRACE.replace("TRACE", json.dumps(trace)))
                        for name in slices)
        expected = Counter()
        for message in self.export(recording):
            verdict = message["verdict"]
            parts = verdict and f"spike: {verdict['cause']}", message["operation"]
            expected["messages", ", ".join(filter(None, parts)) or "request served"] += 1
            expected.update(("stages", stage["name"]) for stage in message["stages"])
            expected.update(("evidence", piece["cause"]) for piece in message["evidence"])
        self.assertEqual(dict(found), dict(expected))
