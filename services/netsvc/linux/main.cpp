// Netsvc as a Linux program, for tests and debugging. See docs/networking.md.
#include "lib/address_text.hpp"
#include "lib/log.hpp"
#include "root/module_list.hpp"
#include "root/network_plan.hpp"
#include "services/netsvc/linux/device.hpp"
#include "services/netsvc/service.hpp"
#include <csignal>
#include <cstdio>
#include <deque>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <vector>

namespace cairn::netsvc {
namespace {

using std::string, std::string_view;

constexpr u64 ticks_per_second = 1'000'000'000;

constexpr const char* usage = R"(usage: cairn-netsvc LINE... NIC=PLACE...

  LINE   a network's or a guest's line of the module list, from its role on
  NIC    GUEST/N, a network's value of uplink, or "uplink" where it has none
  PLACE  tap:NAME, or unix:PATH to listen for QEMU's -netdev stream

  cairn-netsvc 'network name=lan' 'guest name=web nic0.network=lan' \
      web/0=unix:web.sock uplink=tap:tap0

SIGUSR1 prints the counters, and so does the end.
)";

template <typename... Arguments>
[[noreturn]] void refuse(Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
    log(format, arguments...);
    std::exit(2);
}

u64 read_clock() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return u64(time.tv_sec) * ticks_per_second + u64(time.tv_nsec);
}

/// Root's checker wants a kernel for each guest, and nothing else of it but its NICs matters here.
string reduce_guest(string_view line) {
    string reduced = "guest kernel=unused";
    while (!line.empty()) {
        string_view word = line.substr(0, line.find(' '));
        if (word == "--")
            break;
        if (word.starts_with("name=") || word.starts_with("nic"))
            reduced.append(" ").append(word);
        line.remove_prefix(std::min(word.size() + 1, line.size()));
    }
    return reduced;
}

class Program final : Peers {
public:
    void configure(std::span<const string_view> lines);
    void attach(string_view argument);
    void run();

private:
    // One thread plays all parts, and each of them looks at its channel in every round.
    void wake_port(u32) override {}
    void wake_uplink(u32) override {}
    void wake_socket_client(u32) override {}

    Gateway& make_gateway(const GatewayContext& context, u64 now) override {
        return start_gateway(context, now);
    }

    u8 add_uplink(string_view name);
    string name_of(u32 channel) const;
    void print_counters() const;

    NetStart start_ = {};
    NetControl control_ = {};
    std::unique_ptr<net::Channel[]> channels_;  ///< The ports', and then the uplinks'.
    std::vector<std::unique_ptr<Device>> devices_;
    alignas(page_size) u8 lasting_[NetStart::lasting_size] = {};
};

void Program::configure(std::span<const string_view> lines) {
    static root::Module room[root::max_modules];
    root::ModuleList list(room);
    std::deque<string> kept{"", "file name=unused"};
    size_t first = kept.size();
    for (string_view line : lines)
        kept.push_back(line.starts_with("guest ") ? reduce_guest(line) : string(line));
    for (const string& line : kept)
        list.add(1, line);
    list.finish();
    list.for_each_problem([&](size_t module, const root::Problem& problem) {
        if (module >= first)
            refuse("\"{}\": {}", lines[module - first], problem.message);
    });

    size_t network = list.find(root::Role::network);
    if (network == 0)
        refuse("there is no network; add a line such as \"network name=lan\"");
    string_view service = list.modules()[network].network.service;
    root::plan_service(list.modules(), service, start_);

    NetStart::Network* planned = start_.networks;
    for (const root::Module& module : list.modules()) {
        if (module.role != root::Role::network)
            continue;
        if (!root::is_served_by(module, service))
            refuse("network \"{}\" is another service's; start a program for each", module.name);
        string_view uplink = module.network.uplink;
        if (planned->mode != NetStart::Mode::internal)
            planned->uplink = add_uplink(uplink.empty() ? "uplink" : uplink);
        ++planned;
    }

    start_.service = {.tsc_hz = ticks_per_second, .life = 1};
    if (getrandom(start_.seed, sizeof(start_.seed), 0) != sizeof(start_.seed))
        refuse("Linux gives no random numbers");
    devices_.resize(start_.port_count + start_.uplink_count);
    channels_ = std::make_unique<net::Channel[]>(devices_.size());
    for (u32 uplink = 0; uplink < start_.uplink_count; ++uplink)
        channels_[start_.port_count + uplink].device.mac = {{0x0a, 0xca, 0, 0, 0, u8(uplink)}};
}

u8 Program::add_uplink(string_view name) {
    std::span known(start_.uplinks, start_.uplink_count);
    auto number = u8(std::ranges::find(known, name, &Name::view) - known.begin());
    if (number == max_controllers)
        refuse("there are too many uplinks; use at most {}", max_controllers);
    if (number == known.size())
        start_.uplinks[start_.uplink_count++] = Name::of(name);
    return number;
}

string Program::name_of(u32 channel) const {
    if (channel >= start_.port_count)
        return string(start_.uplinks[channel - start_.port_count].view());
    const NetStart::Port& port = start_.ports[channel];
    return string(port.guest.view()) + "/" + std::to_string(port.number);
}

void Program::attach(string_view argument) {
    string_view name = argument.substr(0, argument.find('='));
    string names;
    for (u32 channel = 0; channel < devices_.size(); ++channel) {
        names += " " + name_of(channel);
        if (name_of(channel) != name)
            continue;
        if (devices_[channel])
            refuse("{} is attached twice; remove one", name);
        auto device = open_device(argument.substr(name.size() + 1), channels_[channel]);
        if (!device)
            refuse("{}: {}", argument, device.error());
        devices_[channel] = std::move(*device);
        return;
    }
    refuse("there is no NIC \"{}\"; choose from:{}", name, names);
}

void Program::print_counters() const {
    for (u32 channel = 0; channel < devices_.size(); ++channel) {
        bool is_port = channel < start_.port_count;
        const NetControl::Counters& counters =
            is_port ? control_.ports[channel].counters
                    : control_.uplinks[channel - start_.port_count].counters;
        Text<1024> line("{} frames_in={} bytes_in={} frames_out={} bytes_out={}", name_of(channel),
                        counters.frames_in, counters.bytes_in, counters.frames_out,
                        counters.bytes_out);
        if (is_port && control_.ports[channel].address)
            line.append(" address={}", text_of(control_.ports[channel].address));
        for (size_t reason = 0; reason < std::size(drop_names); ++reason) {
            if (counters.drops[reason] != 0)
                line.append(" {}={}", drop_names[reason], counters.drops[reason]);
        }
        std::puts(string(line.view()).c_str());
    }
    std::fflush(stdout);
}

void Program::run() {
    sigset_t wanted;
    sigemptyset(&wanted);
    for (int number : {SIGINT, SIGTERM, SIGUSR1})
        sigaddset(&wanted, number);
    sigprocmask(SIG_BLOCK, &wanted, nullptr);
    int signals = signalfd(-1, &wanted, SFD_NONBLOCK);

    auto service =
        std::make_unique<Service>(Context{start_, control_, channels_.get(),
                                          channels_.get() + start_.port_count, lasting_, *this},
                                  read_clock());
    log("started");

    std::vector<pollfd> interests;
    for (;;) {
        u64 now = read_clock(), deadline = service->serve(now);
        interests = {{signals, POLLIN}};
        for (const auto& device : devices_) {
            if (!device)
                continue;
            if (device->pump())
                deadline = now;
            interests.push_back(device->interest());
        }
        timespec span{time_t((deadline - now) / ticks_per_second),
                      long((deadline - now) % ticks_per_second)};
        ppoll(interests.data(), interests.size(), deadline == never ? nullptr : &span, nullptr);

        signalfd_siginfo arrived;
        if (interests[0].revents && read(signals, &arrived, sizeof(arrived)) > 0) {
            print_counters();
            if (arrived.ssi_signo != SIGUSR1)
                return;
        }
    }
}

}  // namespace
}  // namespace cairn::netsvc

int main(int count, char** arguments) {
    using namespace cairn::netsvc;
    cairn::log_sink = [](string_view line) {
        std::fprintf(stderr, "cairn-netsvc: %.*s\n", int(line.size()), line.data());
    };

    std::vector<string_view> lines, attachments;
    for (string_view argument : std::span(arguments + 1, size_t(count - 1))) {
        if (argument == "--help" || argument == "-h")
            return std::fputs(usage, stdout) < 0;
        (argument.find('=') < argument.find(' ') ? attachments : lines).push_back(argument);
    }
    if (lines.empty()) {
        std::fputs(usage, stderr);
        return 2;
    }

    static Program program;
    program.configure(lines);
    for (string_view attachment : attachments)
        program.attach(attachment);
    program.run();
}
