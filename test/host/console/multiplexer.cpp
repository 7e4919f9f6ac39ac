#include "test/host/console/bench.hpp"

#include <random>

TEST_CASE_FIXTURE(Bench, "the console greets on a fresh line and then asks for no wake-up") {
    CHECK(greeting == cut + tag + "[console] ready\r\n");
    CHECK(deadline == never);
}

TEST_CASE_FIXTURE(Bench, "each channel has its tag") {
    put(channels[root].log, "r\n");
    put(channels[web].log, "v\n");
    CHECK(print(web, "a\r\n\n") == tag + "[root] r\r\n" + tag + "[web/vmm] v\r\n" + tag +
                                       "[web] a\r\n" + tag + "[web] \r\n");
}

TEST_CASE_FIXTURE(Bench,
                  "a prompt appears at once, and is cut only when it is old and in the way") {
    CHECK(print(web, "$ ") == tag + "[web] $ ");
    CHECK(deadline == never);
    CHECK(print(db, "x\n") == "");
    CHECK(print(web, "l") == "l");
    REQUIRE(deadline == 50);
    now = deadline;
    CHECK(run() == cut + tag + "[db] x\r\n");
    CHECK(print(web, "s\n") == tag + "[web] s\r\n");
}

TEST_CASE_FIXTURE(Bench, "tagged text loses what could control a terminal") {
    CHECK(print(web, "\x1b[1;32mok\x1b[0m\x1b(B\r\b\a\x7f\x1e\tz\n") == tag + "[web] ok\tz\r\n");
    CHECK(print(web, "\xc2\x9b|\x9b|\xc0\x9b|\xe0\x80\x9b|\xe2\x82\n") ==
          tag + "[web] |?|??|???|?\r\n");
    CHECK(print(web, "\xe2\x82") == "");
    CHECK(print(web, "\xac\xf0\x9f\x99\x82\x1b[\n") ==
          tag + "[web] \xe2\x82\xac\xf0\x9f\x99\x82\r\n");
}

TEST_CASE_FIXTURE(Bench, "no bytes let a guest write on another channel, attached or not") {
    type(key + "aweb\r");
    const std::string parts[] = {tag,  raw,    cut,           "\x10",       "\x1c", "\n", "\x1b",
                                 "\r", "\xe2", "[root] exit", "[kernel] x", "\x5e", key};
    std::minstd_rand random(1);
    std::string line, sent;
    for (int round = 0; round < 5000; ++round) {
        const std::string& part = parts[random() % std::size(parts)];
        u32 guest = random() % 2 ? web : db;
        sent += guest == web ? part : "";
        now += random() % 30;
        line += print(guest, part);
    }
    for (int turn = 0; turn < 2; ++turn) {
        now += 50;
        line += run();
    }
    auto seen = decode(line);
    CHECK(seen.size() == 2);
    CHECK(!line.contains(key));
    CHECK(requests.empty());
    CHECK(seen["raw"] == sent);
    CHECK(seen["db"].contains("[root] exit"));
    CHECK(seen["db"].find_first_of("\x10\x1b\x1c\x1e\x1f") == std::string::npos);
}

TEST_CASE_FIXTURE(Bench, "a flood keeps neither another guest nor a command waiting") {
    for (char filler : {'x', '\0', '\n'}) {
        put(channels[web].output, std::string(ByteRing::capacity, filler));
        CHECK(print(db, "here\n").find("[db] here") < 700);
    }
    put(channels[web].output, std::string(ByteRing::capacity, '\n'));
    while (multiplexer->serve(now) == now) {
    }
    put(channels[serial].output, key + "n");
    multiplexer->serve(now);
    CHECK(take(channels[serial].input).ends_with("[console] attached to web\r\n"));
}

TEST_CASE_FIXTURE(Bench, "output goes out when its client signals, or later if that has died") {
    run();
    put(channels[web].output, "unannounced\n");
    put(channels[db].output, "announced\n");
    multiplexer->serve(now, bit(db));
    CHECK(take(channels[serial].input) == "\x1e[db] announced\r\n");
    multiplexer->serve(now + context.start.tsc_hz, 0);
    CHECK(take(channels[serial].input) == "\x1e[web] unannounced\r\n");
}

TEST_CASE_FIXTURE(Bench, "a slow line loses no output") {
    put(channels[web].output, std::string(ByteRing::capacity, '\n'));
    CHECK(decode(run())["web"].size() == 2 * ByteRing::capacity);
}

TEST_CASE_FIXTURE(Bench, "a guest with wild indices stalls only itself") {
    print(web, "unfinished");
    channels[web].output.write_index = ~0U;
    now += 50;
    CHECK(print(db, "x\n") == cut + tag + "[db] x\r\n");
    CHECK(deadline == never);
}

TEST_CASE_FIXTURE(Bench, "input goes to the attached guest alone, and is dropped on detach") {
    CHECK(type("lost" + key + "n") == tag + "[console] attached to web\r\n");
    type("a" + key + key + "b");
    CHECK(take(channels[web].input) == "a" + key + "b");

    CHECK(type("stale" + key + "nc") == tag + "[console] attached to db\r\n");
    CHECK(take(channels[web].input) == "");
    CHECK(type(key + "?").contains("d detaches"));
    CHECK(take(channels[db].input) == "c");

    CHECK(type("stale" + key + "dlost") == tag + "[console] detached\r\n");
    CHECK(take(channels[db].input) == "");
}

TEST_CASE_FIXTURE(Bench, "input waits for a slow guest, but not for ever for a deaf one") {
    type(key + "n");
    const std::string full(ByteRing::capacity, 'a');
    type(full);
    type("bc");
    now = deadline - 1;
    CHECK(run() == "");
    CHECK(take(channels[web].input) == full);
    run();
    CHECK(take(channels[web].input) == "bc");
    CHECK(deadline == never);

    type(full);
    CHECK(type("d" + key + "adb\r") == "");
    now = deadline;
    CHECK(run() == tag + "[console] detached\r\n" + tag + "[console] attached to db\r\n");
}

TEST_CASE_FIXTURE(Bench, "root gets every second turn among floods") {
    put(channels[web].output, std::string(100, '\n'));
    put(channels[db].output, std::string(100, '\n'));
    put(channels[root].log, "1\n2\n3\n");
    CHECK(run().starts_with(tag + "[root] 1\r\n" + tag + "[web] \r\n" + tag + "[root] 2\r\n" + tag +
                            "[db] \r\n" + tag + "[root] 3\r\n"));
}

TEST_CASE_FIXTURE(Bench, "a sender can ask how much input fits") {
    type(key + "nabc");
    CHECK(decode(type(key + "="))["manage/room"] ==
          std::to_string(ByteRing::capacity - 3) + "\r\n");
    CHECK(take(channels[web].input) == "abc");
}

TEST_CASE_FIXTURE(Bench, "a new console keeps the attached guest and the logs") {
    start.attached = web;
    print(web, "before\n");
    type(key + "adb\r");
    CHECK(restart().ends_with("[console] attached to db\r\n"));
    CHECK(decode(type(key + ":1 log web\r"))["manage/1"] == "before\r\n");
    lasting->attached[0] = 1000;
    CHECK(restart().ends_with("[console] ready\r\n"));
}

TEST_CASE_FIXTURE(Bench, "keys that are meant for another guest do not reach the attached one") {
    CHECK(type(key + key + "n") == "");
    CHECK(type(key + "n" + key + "a bd\rsecret").contains("no guest has that name"));
    type(key + "n" + key + "ad");
    restart();
    type("b\rsecret");
    CHECK(take(channels[web].input) == "");
}

TEST_CASE_FIXTURE(Bench, "a guest cannot hold the keys back by reading a little") {
    type(key + "n");
    type(std::string(ByteRing::capacity, 'a'));
    type(std::string(3000, 'b') + key + "adb\r");
    auto read_at_half_minutes = [&](size_t count) {
        std::vector<u8> bytes(count);
        now += 30'000;
        RingReader(channels[web].input, NoSignal{}).read(bytes);
        return run();
    };
    for (int round = 0; round < 4; ++round)
        CHECK(read_at_half_minutes(512) == "");
    CHECK(read_at_half_minutes(1) == "");
    CHECK(read_at_half_minutes(1).ends_with("attached to db\r\n"));
}

namespace {

/// The second guest's channel becomes the screen's.
struct WithScreen : Bench {
    static constexpr u32 screen = db;

    explicit WithScreen(bool has_serial) {
        start.guest_end = start.screen = screen;
        start.attached = web;
        start.has_serial = has_serial;
        *lasting = {};
        greeting = restart();
    }
};

}  // namespace

TEST_CASE("the screen shows what the serial line does, and both keyboards type") {
    WithScreen bench(true);
    CHECK(take(bench.channels[bench.screen].input) == bench.greeting);
    bench.type("a");
    bench.print(bench.screen, "b");
    CHECK(take(bench.channels[web].input) == "ab");
}

TEST_CASE("a slow screen is told what it has missed, and does not hold the serial line up") {
    WithScreen bench(true);
    std::string line = std::string(99, 'x') + "\n", sent;
    for (int count = 0; count < 100; ++count)
        sent += bench.print(web, line);
    CHECK(decode(sent)["raw"].size() == 100 * line.size());
    ByteRing& ring = bench.channels[bench.screen].input;
    CHECK(take(ring).ends_with(cut + tag + "[console] the screen has missed output\r\n"));
    bench.print(web, "again\n");
    CHECK(take(ring) == raw + "again\n");
}

TEST_CASE("the screen alone misses nothing, and without it nothing waits") {
    WithScreen bench(false);
    std::string text(ByteRing::capacity, 'x');
    CHECK(bench.greeting + bench.print(web, text) == "");
    CHECK(bench.channels[web].output.filled().size > 0);
    CHECK(decode(bench.run(bench.screen))["raw"] == text);

    bench.start.screen = console::nobody;
    CHECK(bench.restart() == "");
    CHECK(bench.print(web, text) == "");
    CHECK(bench.channels[web].output.filled().size == 0);
}
