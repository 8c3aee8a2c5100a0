//! An application's own counters and gauges.

use std::thread;

use spheromak::Server;
use spheromak::metrics::Metrics;
use spheromak::testing::Simulation;

use crate::rig;

/// The part of the page that follows the library's own metrics.
fn page_of(metrics: &Metrics) -> String {
    let simulation = Simulation::new(0);
    let server = simulation.start(Server::new().metrics(metrics.clone())).unwrap();
    let page = server.handle().stats().to_prometheus();
    page.split_inclusive('\n').skip_while(|line| line.contains("spheromak_")).collect()
}

#[test]
fn loops_that_each_ask_for_a_series_share_it_on_the_page() {
    rig::everywhere(|rig| {
        let script = rig::lines(|cx, line| {
            let labels = [("line", line)];
            cx.metrics().counter_with("lines_total", "Lines.", &labels).unwrap().increment();
            cx.send(line);
        });
        let server = rig.start(Server::new().loops(2).listen(rig.address(), script.factory()));
        for line in ["a", "a", "b"] {
            assert_eq!(server.connect().ask(line), line);
        }
        server.handle().metrics().gauge("debt", "What is owed.").unwrap().add(-5);
        let page = server.handle().stats().to_prometheus();
        let expected = "\n# HELP debt What is owed.\n# TYPE debt gauge\ndebt -5\n\
             # HELP lines_total Lines.\n# TYPE lines_total counter\n\
             lines_total{line=\"a\"} 2\nlines_total{line=\"b\"} 1\n";
        assert!(page.ends_with(expected), "{page}");
    });
}

#[test]
fn no_update_is_lost_when_many_threads_make_them() {
    let metrics = Metrics::new();
    let (counter, gauge) =
        (metrics.counter("a_total", "").unwrap(), metrics.gauge("b", "").unwrap());
    gauge.set(7);
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                for _ in 0..1000 {
                    counter.add(2);
                    gauge.add(-1);
                }
            });
        }
    });
    assert_eq!((counter.get(), gauge.get()), (40_000, 7 - 20_000));
}

#[test]
fn labels_are_sorted_and_their_values_and_the_help_are_escaped() {
    let (metrics, help) = (Metrics::new(), "Two\nlines, a \\ and a \".");
    let labels = [("room", "a\"} 1\nforged \\ ü"), ("kind", "")];
    metrics.gauge_with("members", help, &labels).unwrap().add(1);
    metrics.gauge_with("members", help, &[labels[1], labels[0]]).unwrap().add(1);
    let expected = r#"# HELP members Two\nlines, a \\ and a ".
# TYPE members gauge
members{kind="",room="a\"} 1\nforged \\ ü"} 2
"#;
    assert_eq!(page_of(&metrics), expected);
}

#[test]
fn what_would_spoil_the_page_is_refused_with_its_reason_and_leaves_no_trace() {
    let metrics = Metrics::new();
    metrics.counter("taken", "Help.").unwrap();
    let before = page_of(&metrics);
    let refusal =
        |name, labels: &[_]| metrics.gauge_with(name, "Help.", labels).unwrap_err().to_string();
    for name in ["", "9lives", "two words", "a-b", "größe", "a{b}"] {
        assert!(refusal(name, &[]).contains("only ASCII letters"), "{name}");
        assert!(refusal("fine", &[(name, "x")]).contains("only ASCII letters"), "{name}");
    }
    assert!(refusal("spheromak_connections", &[]).contains("the library's"));
    assert!(refusal("fine", &[("__name__", "x")]).contains("Prometheus's"));
    assert!(refusal("fine", &[("a", "1"), ("b", "1"), ("a", "2")]).contains("twice"));
    let long = "x".repeat(1025);
    assert!(refusal("fine", &[("a", &long)]).contains("over 1024 bytes"));
    assert!(refusal("taken", &[]).contains("another kind"));
    assert!(metrics.counter("taken", "Other help.").is_err());
    assert_eq!(page_of(&metrics), before);
}

#[test]
fn the_number_of_series_is_bounded_and_those_that_exist_stay_reachable() {
    let metrics = Metrics::new();
    let series = |number: usize| metrics.gauge_with("a", "", &[("n", &number.to_string())]);
    assert_eq!((0..20_000).take_while(|&number| series(number).is_ok()).count(), 10_000);
    assert!(series(0).is_ok());
}
