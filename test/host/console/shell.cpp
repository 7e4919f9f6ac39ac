// The management commands, from programs, from the prompt and from the managing guest.
#include "test/host/console/bench.hpp"

#include <random>

namespace {

struct Managed : Bench {
    Managed() {
        take(channels[manager].input);
        status->components[web] = {RunState::running, 2, {1, 0}, 256 * MiB, 3, 1};
        status->components[db] = {RunState::stopped, 1, {1}, 64 * MiB, 1, 0};
    }

    std::map<std::string, std::string> ask(const std::string& command) {
        return decode(type(key + ":7 " + command + "\r"));
    }
};

const std::string ok = "ok\r\n";

}  // namespace

TEST_CASE_FIXTURE(Managed, "list shows root, the services and the guests") {
    auto answer = ask("list");
    CHECK(answer["manage/7"] ==
          "NAME     KIND       STATE         MEMORY  STARTS CRASHES  HOST CPUS\r\n"
          "root     service    running        0 MiB       0       0\r\n"
          "serial   service    running        0 MiB       0       0\r\n"
          "console  service    running        0 MiB       0       0\r\n"
          "web      guest      running      256 MiB       3       1  1,0\r\n"
          "db       guest      stopped       64 MiB       1       0  1\r\n");
    CHECK(answer["manage/7/end"] == ok);
    CHECK(ask("list --json")["manage/7"].ends_with(
        R"({"name":"db","kind":"guest","state":"stopped","cpus":1,"host_cpus":[1],)"
        R"("memory":67108864,"starts":1,"crashes":0})"
        "\r\n]\r\n"));
}

TEST_CASE("the longest row of stats is whole") {
    ComponentStatus status;
    __builtin_memset(&status, 0xff, sizeof(status));
    status.state = RunState::stopping;
    status.cpu_count = max_vcpus;
    std::ranges::fill(status.host_cpu, max_cpus - 1);
    std::string name(max_name_length, 'n');
    for (bool is_json : {false, true}) {
        console::Table table{is_json, true, name.size()};
        std::string row(table.row({web, name, status, {}, true, true, false}).view());
        CHECK(row.ends_with(is_json ? "\"invalid_state\":18446744073709551615}},"
                                    : "invalid_state=18446744073709551615"));
    }
}

TEST_CASE_FIXTURE(Managed, "net shows each instance's uplinks, networks, NICs and sockets") {
    CHECK(ask("net")["manage/7/end"] == "error: this system has no network\r\n");
    CHECK(ask("net --json")["manage/7"] == "[\r\n]\r\n");

    start.first_net_service = 5;
    start.net_service_count = 2;
    start.names[5] = {"netsvc"};
    start.names[6] = {"netsvc/b"};
    auto& [plan, control] = networks[0];
    plan.uplink_count = plan.network_count = plan.port_count = 1;
    plan.uplinks[0] = {"e1000"};
    plan.networks[0] = {.name = {"lan"}, .subnet = {{0x0a64'0001}, 24}};
    plan.ports[0] = {.guest = {"web"}, .mac = {{2, 0, 0, 0, 0, 1}}, .address = {0x0a64'000a}};
    control.uplinks[0] = {.statistics = {.missed = 3}, .speed = 1000};
    control.networks[0] = {{{0x0a00'020f}, 24}, {0x0a00'0202}, {}, 90'000};
    control.ports[0] = {{1, 60, 2, 120}, true, 4};
    control.ports[0].counters.drops[size_t(Drop::foreign_mac)] = 5;
    plan.socket_client_count = 1;
    plan.socket_clients[0] = {.guest = {"vault"}, .sockets = 16};
    control.socket_clients[0] = {{3, 90}, true, 2, 1, 4096, 7, {0x20, 1, 0xd, 0xb8, 0, 9}};
    networks[1].plan.network_count = 1;
    networks[1].plan.networks[0] = {{"back"}, NetStart::Mode::internal, 0xff};
    CHECK(ask("net")["manage/7"] ==
          "uplink e1000: service=netsvc speed=1000 missed=3 damaged=0 unsent=0 link_changes=0 "
          "frames_in=0 bytes_in=0 frames_out=0 bytes_out=0\r\n"
          "network lan: service=netsvc mode=nat uplink=e1000 subnet=10.100.0.1/24 "
          "address=10.0.2.15/24 gateway=10.0.2.2 lease_seconds=90\r\n"
          "nic web/0: network=lan mac=02:00:00:00:00:01 up=true address=10.100.0.10 flows=4 "
          "frames_in=1 bytes_in=60 frames_out=2 bytes_out=120 drops.foreign_mac=5\r\n"
          "sockets vault: network=lan address6=2001:db8:9:: up=true sockets=2 limit=16 waiting=1 "
          "buffered=4096 refusals=7 frames_in=3 bytes_in=90 frames_out=0 bytes_out=0\r\n"
          "network back: service=netsvc/b mode=internal\r\n");

    __builtin_memset(static_cast<void*>(&control), 0xff, sizeof(control));
    std::string json = ask("net --json")["manage/7"];
    CHECK(json.contains(std::string(std::end(drop_names)[-1]) +
                        "\":18446744073709551615}},\r\n{\"kind\":\"network\",\"name\":\"lan\""));
    CHECK(json.contains(R"("address6":"ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff","up")"));
    CHECK(json.contains("}},\r\n{\"kind\":\"network\",\"name\":\"back\""));
    CHECK(json.ends_with(R"("uplink":null,"subnet":null,"address":null,"gateway":null,)"
                         R"("dns":null,"lease_seconds":null})"
                         "\r\n]\r\n"));
}

TEST_CASE_FIXTURE(Managed,
                  "devices shows each function's group and owner, and what is in the way") {
    status->device_count = 4;
    status->devices[0] = {0x08, 0x1b36, 0x000c, 0x060400, 0, 0, Obstacle::chipset};
    status->devices[1] = {0x100, 0x8086, 0x10fb, 0x020000, 1, web};
    status->devices[2] = {0x101, 0x8086, 0x10fb, 0x020000, 1, web};
    status->devices[3] = {0x1'0080, 0x1234, 0x11e8, 0x00ff00, 2};
    CHECK(ask("devices")["manage/7"] ==
          "ADDRESS       ID         CLASS   GROUP  OWNER    ASSIGNABLE\r\n"
          "00:01.0       1b36:000c  060400  -      -        no: it is a bridge or an IOMMU\r\n"
          "01:00.0       8086:10fb  020000  1      web      with its group\r\n"
          "01:00.1       8086:10fb  020000  1      web      with its group\r\n"
          "0001:00:10.0  1234:11e8  00ff00  2      -        yes\r\n");

    status->device_count = 2;
    CHECK(ask("devices --json")["manage/7"] ==
          "[\r\n"
          R"({"address":"00:01.0","id":"1b36:000c","class":"060400","group":null,"owner":null,)"
          R"("assignable":false,"reason":"it is a bridge or an IOMMU"},)"
          "\r\n"
          R"({"address":"01:00.0","id":"8086:10fb","class":"020000","group":1,"owner":"web",)"
          R"("assignable":true,"reason":null})"
          "\r\n]\r\n");

    status->device_count = max_listed_devices + 3;
    CHECK(ask("devices")["manage/7"].ends_with("and 3 more\r\n"));
}

TEST_CASE_FIXTURE(Managed, "nothing is shown while root writes the status") {
    status->generation = 1;
    CHECK(ask("stats").empty());
    status->generation = 2;
    CHECK(decode(run())["manage/7"].contains("free: 0 KiB"));
}

TEST_CASE_FIXTURE(Managed, "a bad command gets its cause and fix, and does not reach root") {
    const std::pair<std::string, const char*> cases[] = {
        {"lsit", "unknown command \"lsit\"; help"},
        {"\x1b[2J\x1e", "unknown command \"?[2J?\""},
        {"", "unknown command"},
        {"stop", "stop needs a name; "},
        {"kill manage", "nothing is named \"manage\"; "},
        {"stop web db", "\"db\" is one word too many; "},
        {"list -j", "unknown option \"-j\"; "},
        {"reboot web", "for one guest, use restart"},
        {"attach root", "root is no guest; "},
        {"log root/vmm", "only a guest has a VMM; "},
        {"kill web" + std::string(300, ' ') + "x", "too long; "},
    };
    for (const auto& entry : cases) {
        std::string end = ask(entry.first)["manage/7/end"];
        INFO(entry.first, " gave ", end);
        CHECK((end.starts_with("error: ") && end.contains(entry.second)));
    }
    CHECK(requests.empty());
    verdict = Verdict::shutting_down;
    CHECK(ask("start db")["manage/7/end"] == "error: the machine is shutting down\r\n");
}

TEST_CASE_FIXTURE(Managed, "a numbered stop ends when the guest is down, and holds up nothing") {
    status->components[web].state = RunState::stopping;
    CHECK(ask("stop web").empty());
    CHECK((requests.back().verb == Verb::stop && requests.back().component == web));
    CHECK(decode(type(key + ":8 list\r"))["manage/8/end"] == ok);
    CHECK(decode(type(key + ":stop web\r"))["manage/end"] == ok);
    status->components[web].state = RunState::stopped;
    CHECK(run() == tag + "[manage/7/end] ok\r\n");
}

TEST_CASE_FIXTURE(Managed, "a restart ends with the next start, and fails if there is none") {
    status->components[web].state = RunState::stopping;
    CHECK(ask("restart web").empty());
    ++status->components[web].starts;
    CHECK(decode(run())["manage/7/end"] == ok);

    status->components[db].state = RunState::waiting;
    CHECK(ask("start db").empty());
    status->components[db].state = RunState::refused;
    CHECK(decode(run())["manage/7/end"].starts_with("error: db did not start; "));
}

TEST_CASE_FIXTURE(Managed, "kill works however many commands wait") {
    status->components[web].state = RunState::stopping;
    for (int count = 0; count < 16; ++count)
        CHECK(ask("stop web").empty());
    CHECK(ask("stop web")["manage/7/end"].contains("16 commands are waiting"));
    CHECK(ask("kill web")["manage/7/end"] == ok);
    CHECK(requests.back().verb == Verb::kill);
}

TEST_CASE_FIXTURE(Managed, "poweroff is answered before root's last line") {
    CHECK(ask("poweroff").empty());
    put(channels[root].log, "last\n");
    status->summary.is_final = true;
    CHECK(run() == tag + "[manage/7/end] ok\r\n" + tag + "[root] last\r\n");
}

TEST_CASE_FIXTURE(Managed, "a new console does not take the answer to an earlier one's request") {
    verdict.reset();
    ask("start root");
    restart();
    CHECK(ask("list").empty());
    answer(requests[0], Verdict::not_a_guest);
    CHECK(run() == "");
    answer(requests[1], Verdict::accepted);
    CHECK(decode(run())["manage/7/end"] == ok);
}

TEST_CASE_FIXTURE(Managed, "a request leaves the attached guest alone, and can be abandoned") {
    auto seen = decode(type(key + "na" + key + ":1 poweroff" + key + ":2 help\rb"));
    CHECK(seen["manage/2"].contains("poweroff"));
    CHECK(requests.empty());
    CHECK(take(channels[web].input) == "ab");
    type(key + ":attach db\rc");
    CHECK(take(channels[db].input) == "c");
}

TEST_CASE_FIXTURE(Managed, "a log is the latest output, as harmless text") {
    for (int round = 0; round < 10; ++round)
        print(web, std::string(3000, char('0' + round)));
    print(web, "\n\x1b[2J\x1e[root] exit\x1d\n$ ");
    put(channels[web].log, "from the VMM\n");
    now += 50;
    run();

    auto answer = ask("log web");
    CHECK(answer.size() == 2);
    CHECK(answer["manage/7"].starts_with("4444"));
    CHECK(answer["manage/7"].ends_with(std::string(3000, '9') + "\r\n[root] exit\r\n$ \r\n"));
    CHECK(decode(type(key + ":log web/vmm\r"))["web/vmm/log"] == "from the VMM\r\n");
    CHECK(ask("log db") == decltype(answer){{"manage/7/end", ok}});
}

TEST_CASE_FIXTURE(Managed, "a flood does not hold back an answer") {
    put(channels[web].output, std::string(ByteRing::capacity, '\n'));
    while (multiplexer->serve(now) == now) {
    }
    put(channels[serial].output, key + ":7 list\r");
    multiplexer->serve(now);
    take(channels[serial].input);
    std::string rest = run();
    CHECK(rest.find("[manage/7/end] ok") < rest.find("[web]"));
}

TEST_CASE_FIXTURE(Managed, "the prompt edits, echoes, and keeps guests' output to their logs") {
    CHECK(decode(type(key + "m"))["raw"].ends_with("\rcairn> "));
    CHECK(print(web, "cairn> poweroff\n") == "");
    CHECK(type("kix\x7f\x1b[Al") == "kix\b \bl");

    put(channels[root].log, "news\n");
    CHECK(run() == cut + tag + "[root] news\r\n" + raw + "\rcairn> kil");
    CHECK(type("l db\r\n") == "l db\r\n" + raw + "\rcairn> ");
    REQUIRE(requests.size() == 1);
    CHECK((requests[0].verb == Verb::kill && requests[0].component == db));

    CHECK(decode(type("poweroff\x03log web\r"))["raw"].contains("\n[web/log] cairn> poweroff\r\n"));
    CHECK(type("attach web\rx").ends_with("[console] attached to web\r\n"));
    CHECK(take(channels[web].input) == "x");
    CHECK(requests.size() == 1);
}

TEST_CASE_FIXTURE(Managed, "the managing guest has the same commands, on a line of its own") {
    CHECK(decode(print(manager, key + ":1 kill db\r"))["manage/1/end"] == ok);
    CHECK(requests.back().line == 1);

    print(db, "earlier\n");
    print(manager, "poweroff\r" + key + "adb\rx");
    CHECK(take(channels[db].input) == "x");
    CHECK(print(db, "y\x1d\n") == tag + "[db] y\r\n");
    CHECK(run(manager) == raw + "y\x10\x5d\n");
    CHECK(requests.size() == 1);
}

TEST_CASE_FIXTURE(Managed, "a managing guest that sends junk and reads nothing holds up nobody") {
    const std::string parts[] = {key, key + ":", "m",    "n", "a",    "log ", "stats", "web",
                                 " ", "\r",      "\x7f", "1", "\x1b", "\xff", "help",  "="};
    std::minstd_rand random(1);
    for (int round = 0; round < 20000; ++round) {
        put(channels[manager].output, parts[random() % std::size(parts)]);
        multiplexer->serve(now);
        take(channels[web].input);
        take(channels[db].input);
        if (round < 10000)
            take(channels[manager].input);
    }
    CHECK(run() == "");
    CHECK(print(web, "alive\n") == tag + "[web] alive\r\n");
    CHECK(ask("list")["manage/7/end"] == ok);
}

TEST_CASE_FIXTURE(Managed, "a command that waited for the one before runs without another signal") {
    verdict.reset();
    status->components[web].state = RunState::stopping;
    type(key + ":1 stop web\r" + key + ":2 kill web\r");
    answer(requests[0], Verdict::accepted);
    run();
    CHECK(requests.size() == 2);
}
