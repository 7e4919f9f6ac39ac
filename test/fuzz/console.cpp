// Any keys, any output, a managing guest and scribbled rings: the line keeps its wire format, no
// guest writes on another's channel, and the console goes on.
#include "test/fuzz/fuzz.hpp"
#include "test/host/console/bench.hpp"

namespace cairn::fuzz {
namespace {

class Script : Choices, Bench {
public:
    explicit Script(Bytes input) : Choices(input) {
        status->components[web] = {RunState::running, 1, {0}, 256 * MiB, 1};
        status->device_count = 1;
        start.first_net_service = root;  // Only for its name.
        start.net_service_count = 1;
        NetStart& plan = networks[0].plan;
        plan.uplink_count = plan.network_count = plan.port_count = plan.socket_client_count = 1;
    }

    void play() {
        while (!is_over()) {
            step();
            now += below(64);
            multiplexer->serve(now);
            if (!one_in(8))
                line_ += take(channels[serial].input);
        }
        line_ += run();
        check_line();
        for (const ManagementRequest& request : requests)
            require(request.verb <= Verb::poweroff && request.line < management_lines &&
                        request.component < start.client_count && request.sequence != 0,
                    "root gets only requests that make sense");
        check_recovery();
    }

private:
    void step() {
        switch (below(12)) {
        case 0:
        case 1: put(channels[serial].output, keys()); break;
        case 2:
        case 3: put(channels[manager].output, keys()); break;
        case 4: take(channels[one_of({manager, manager, web, db})].input); break;
        case 5: scribble(); break;
        case 6: play_root(); break;
        case 8: play_netsvc(); break;
        case 7: put(channels[one_of({web, db})].log, output()); break;
        default: put(channels[one_of({web, db})].output, output());
        }
    }

    std::string keys() {
        constexpr const char* verbs[] = {"list", "stats",  "net",     "devices", "start",
                                         "stop", "kill",   "restart", "log",     "attach",
                                         "help", "reboot", "poweroff"};
        constexpr const char* arguments[] = {"", "", " web", " db", " db/vmm", " root", " --json"};
        switch (below(8)) {
        case 0: return key + one_of({"m", "n", "a", "d", "l", "?", ":", "\x1d"});
        case 1: return characters(below(8));
        case 2: return one_of({"\r", "\x7f", "\x15", "\x03", "\x1b[A", "web\r"});
        case 3: return std::string(byte(), 'x');
        default:
            std::string command = one_in(2) ? key + ":7 " : "";
            command += one_of(verbs);
            return command + one_of(arguments) + "\r";
        }
    }

    std::string output() {
        std::string text = one_of<std::string>({tag, raw, cut, key, "\n", "\x1b[", "\xe2\x82", ""});
        text += one_of({"", "[kernel] forged\n", "\xac", "\xc2\x9b"});
        return text + (one_in(8) ? std::string(8 * byte(), 'y') : characters(below(8)));
    }

    void scribble() {
        ConsoleChannel& channel = channels[one_of({manager, db})];
        ByteRing& ring = *one_of({&channel.log, &channel.output, &channel.input});
        u64 index = one_in(4) ? edgy() : below(256);
        if (one_in(2))
            ring.read_index = index;
        else
            ring.write_index = u32(index);
    }

    void play_root() {
        verdict = one_in(4) ? std::nullopt : std::optional(Verdict(below(4)));
        ComponentStatus& guest = status->components[one_of({web, db})];
        guest.state = RunState(below(7));
        ++guest.starts;
        if (!requests.empty())
            answer(requests.back(), Verdict(below(4)));
    }

    void play_netsvc() {
        size_t record = one_of({offsetof(NetControl, uplinks), offsetof(NetControl, networks),
                                offsetof(NetControl, ports), offsetof(NetControl, socket_clients)});
        for (u32 count = below(16); count != 0; --count)
            reinterpret_cast<u8*>(&networks[0].control)[record + byte()] = byte();
    }

    void check_line() const {
        require(!line_.contains(key), "a console at the other end gets no command");
        for (auto [channel, text] : decode(line_)) {
            require(channel != "kernel" && is_printable(channel), "no tag is forged");
            if (channel == "raw")
                continue;
            std::erase_if(text, [](char c) { return c == '\r' || c == '\n' || c == '\t'; });
            if (channel.starts_with("manage") || channel == "console")
                std::erase(text, '\b');
            require(channel != "foreign" || text.empty(), "all bytes are part of a piece");
            require(is_printable(text) && !text.contains("\xc2\x9b"),
                    "tagged text cannot control a terminal");
        }
    }

    void check_recovery() {
        put(channels[root].log, "alive\n");
        std::string sent;
        for (int turn = 0; turn < 4; ++turn, now += 10'000)
            sent += run();
        require(decode(line_ + sent)["root"].contains("alive\r\n"), "root is still heard");
    }

    std::string line_;
};

const Target target("console", play<Script>, noise<60, 600>);

}  // namespace
}  // namespace cairn::fuzz
