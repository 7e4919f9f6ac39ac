#include "root/terminal.hpp"

#include "root/direct_output.hpp"
#include "root/machine.hpp"

namespace cairn::root {
namespace {

constexpr u64 service_quota_pages = 48;

bool is_empty(const ByteRing& ring) {
    return ring.filled().size == 0;
}

}  // namespace

Terminal::Terminal(Memory& memory, const ModuleList& list)
    : memory_(memory), serial_module_(list.find(Role::serial)),
      console_module_(list.find(Role::console)),
      irq_(list.modules()[serial_module_].irq.value_or(uart_.irq)),
      attach_(list.modules()[console_module_].name),
      serial_(memory, {"serial", "serial", memory.module(serial_module_), service_quota_pages,
                       shares::serial}),
      console_(memory, {"console", "console", memory.module(console_module_), service_quota_pages,
                        shares::console}),
      clients_{.tsc_hz = boot_info().tsc_hz,
               .client_count = ConsoleStart::first_guest,
               .names = {{"serial"}, {"root"}, {"manage"}},
               .has_serial = has_serial_} {
    seize();
}

// Output.

u64 Terminal::patience_ms() const {
    constexpr u64 bits_per_byte = 10;
    return 5000 + 1000 * sizeof(ConsoleChannel) * bits_per_byte / (uart_.baud ? uart_.baud : 9600);
}

bool Terminal::await(auto done) const {
    wait_until(milliseconds(patience_ms()), [&] { return done() || has_failed(); });
    return done();
}

void Terminal::write_line(std::string_view line) {
    if (!running_) {
        if (!offer_to_screen(bytes_of(direct::piece_of(line))))
            direct::show(line);
        return direct::send(line);
    }
    RingWriter writer(channel(ConsoleStart::root).log, console_wakeup_);
    auto has_room = [&] { return writer.space(0) > line.size(); };
    stalled_ = !(stalled_ ? has_room() : await(has_room));
    if (!stalled_)
        writer.write(bytes_of(Text<max_log_line + 1>("{}\n", line)));
}

/// While there is no console, root writes to the screen's channel. Returns whether the driver
/// has taken the bytes.
bool Terminal::offer_to_screen(Bytes bytes) {
    if (!screen_ || !screen_->is_running())
        return false;
    ByteRing& ring = channel(screen_client_).input;
    auto has_taken = [&] { return is_empty(ring); };
    return wait_until(milliseconds(patience_ms()), has_taken) &&
           RingWriter(ring, signaller(screen_client_)).write(bytes) &&
           wait_until(milliseconds(patience_ms()), has_taken);
}

void Terminal::seize_screen() {
    if (screen_)
        screen_->halt();
}

bool Terminal::is_drained(u32 client) const {
    return !running_ || (is_empty(channel(client).log) && is_empty(channel(client).output));
}

void Terminal::drain_root() const {
    if (!stalled_)
        await([&] { return is_drained(ConsoleStart::root); });
}

// Channels.

u32 Terminal::add_service(std::string_view name) {
    clients_.names[clients_.client_count] = Name::of(name);
    return clients_.client_count++;
}

u32 Terminal::add_guest(const Module& guest) {
    u32 client = add_service(guest.name);
    clients_.guest_end = clients_.client_count;
    clients_.component_count += !guest.is_vm();
    if (guest.name.view() == attach_)
        clients_.attached = client;
    if (guest.manages)
        managing_guest_ = client;
    return client;
}

void Terminal::add_screen(u32 client, Process& driver) {
    screen_ = &driver;
    clients_.screen = screen_client_ = client;
}

/// Without a UART the console goes at the screen's pace, so it must start anew to wait for nobody.
void Terminal::set_screen_given_up(bool is_given_up) {
    u32 client = is_given_up && !has_serial_ ? 0 : screen_client_;
    if (std::exchange(clients_.screen, client) == client || !running_)
        return;
    seize();
    life_.ended(End::killed, now_ms());
    launch();
}

void Terminal::show_networks(PhysicalRange views, u32 first_client) {
    net_views_ = views;
    clients_.first_net_service = first_client;
    clients_.net_service_count = u32(views.size / sizeof(NetView));
}

Result<void> Terminal::create_channels() {
    channels_ = TRY(memory_.take(clients_.client_count * sizeof(ConsoleChannel)));
    lasting_ = TRY(memory_.take(clients_.lasting_size()));
    TRY(Semaphore::create(console_wakeup_.selector, machine_domain));
    for (u32 client = 0; client < clients_.client_count; ++client) {
        Semaphore semaphore = TRY(Semaphore::create(wakeups_ + client, machine_domain));
        TRY(machine_domain.receive(semaphore.range(), Space::capability, signals_ + client,
                                   Rights::up, root_badge));
    }
    for (Watchdog* watchdog : {&serial_watchdog_, &console_watchdog_})
        watchdog->open(TRY(memory_.take(sizeof(ServiceControl))));
    return board_.create(memory_);
}

Result<void> Terminal::connect(const Process& process, u32 client) const {
    TRY(map_channel(process, 0, client));
    if (managing_guest_ && client == managing_guest_)
        TRY(map_channel(process, 1, ConsoleStart::manager));
    TRY(process.grant(wakeup(client), selectors::wakeup, Rights::up | Rights::down));
    return process.grant(console_wakeup_, selectors::console, Rights::up, client % badge_count);
}

Result<void> Terminal::map_channel(const Process& process, u32 index, u32 client) const {
    ConsoleChannel& rings = channel(client);
    for (ByteRing* ring : {&rings.log, &rings.output, &rings.input})
        ring->recover();
    return process.map_shared(channel_address + index * sizeof(ConsoleChannel),
                              channel_pages(client), read_write);
}

Result<void> Terminal::route_irq(const Process& process, u32 client, u8 irq) const {
    Semaphore badged{{free_selectors.take()}};
    TRY(machine_domain.receive(wakeup(client).range(), Space::capability, badged.selector,
                               Rights::up, interrupt_badge));
    auto [interrupt, flags] = route_isa_interrupt(irq);
    return process.route_interrupt(badged, interrupt, flags);
}

Semaphore Terminal::wakeup(u32 client) const {
    bool is_second_port = client == ConsoleStart::manager && managing_guest_;
    return {{wakeups_ + (is_second_port ? managing_guest_ : client)}};
}

PhysicalRange Terminal::channel_pages(u32 client) const {
    return {channels_.base + client * sizeof(ConsoleChannel), sizeof(ConsoleChannel)};
}

ConsoleChannel& Terminal::channel(u32 client) const {
    return view_as<ConsoleChannel>(channel_pages(client));
}

// The two components.

bool Terminal::open() {
    if ((!serial_module_ && !screen_) || !console_module_)
        return false;
    if ((has_serial_ && !serial_.is_loadable()) || !console_.is_loadable()) {
        log("module {}: {}", console_.is_loadable() ? serial_module_ : console_module_,
            not_loadable);
        return false;
    }
    if (auto created = create_channels(); !created) {
        log("module {}: {}", console_module_, explain(created.error()));
        return false;
    }
    if (!has_serial_ && !screen_)
        log("there is no UART and no screen driver, so the guests run without a console");
    auto routed =
        has_serial_ && irq_ ? route_irq(serial_, ConsoleStart::serial, irq_) : Result<void>();
    if (!routed)
        log("serial: irq {} cannot be used ({}), so the UART is polled", irq_, routed.error());
    launch();
    return running_;
}

void Terminal::launch() {
    auto serial = has_serial_ ? create_serial() : Result<void>();
    auto both = serial ? create_console() : serial;
    if (!both) {
        seize();
        life_.ended(End::refused, now_ms());
        log("module {}: {}", serial ? console_module_ : serial_module_, explain(both.error()));
        return;
    }
    if (has_serial_)
        must(serial_.start(), "start the serial driver");
    must(console_.start(), "start the console");
    running_ = true;
    stalled_ = false;
    life_.started(now_ms());
}

Result<void> Terminal::create_serial() {
    TRY(serial_.create());
    *TRY(serial_.map_start_info<SerialStart>()) = {boot_info().tsc_hz, uart_};
    TRY(connect(serial_, ConsoleStart::serial));
    TRY(serial_watchdog_.connect(serial_));
    if (!uart_.is_in_memory())
        return serial_.grant_ports(u16(uart_.address), u16(uart_.size()));
    return serial_.map_shared(console_device_address, pages_around({uart_.address, uart_.size()}),
                              read_write);
}

Result<void> Terminal::create_console() {
    TRY(console_.create());
    *TRY(console_.map_start_info<ConsoleStart>()) = clients_;
    TRY(console_.map_shared(channel_address, channels_, read_write));
    TRY(console_.map_shared(lasting_address, lasting_, read_write));
    TRY(board_.connect(console_));
    TRY(console_.map_shared(NetView::address, net_views_, Rights::read));
    TRY(console_watchdog_.connect(console_));
    for (u32 client = 0; client < clients_.client_count; ++client)
        TRY(console_.grant(wakeup(client), selectors::clients + client, Rights::up, console_badge));
    return console_.grant(console_wakeup_, selectors::wakeup, Rights::up | Rights::down);
}

u64 Terminal::supervise() {
    if (auto victim = std::exchange(victim_, std::nullopt); victim && running_) {
        log("{}: killed", process(*victim).name());
        close();
    }
    if (running_ && !notice_crash())
        notice_hang();
    if (life_.next_step(now_ms()) == Lifecycle::Step::start)
        launch();
    if (!running_)
        return life_.due();
    return std::min(has_serial_ ? serial_watchdog_.due() : never, console_watchdog_.due());
}

bool Terminal::notice_crash() {
    const Process& culprit = serial_.report() ? serial_ : console_;
    auto report = culprit.report();
    if (!report)
        return false;
    crash(culprit, report->cause(), culprit.backtrace(*report));
    return true;
}

void Terminal::notice_hang() {
    if (has_serial_ && serial_watchdog_.finds_hang(wakeup(ConsoleStart::serial)))
        crash(serial_, "it hangs", "");
    else if (console_watchdog_.finds_hang(console_wakeup_))
        crash(console_, "it hangs", "");
}

void Terminal::crash(const Process& culprit, std::string_view cause, std::string_view backtrace) {
    seize();
    log_crash(culprit.name(), cause, backtrace);
    ++(&culprit == &serial_ ? serial_crashes_ : console_crashes_);
    life_.ended(End::crashed, now_ms());
    if (life_.state() == RunState::crashed)
        log("the serial line's services keep crashing, so root stops the guests");
}

void Terminal::close() {
    if (!running_)
        return;
    drain_root();
    await([&] { return is_empty(channel(ConsoleStart::serial).input); });
    if (notice_crash())
        return;
    seize();
    life_.ended(End::killed, now_ms());
}

/// What the driver has not sent is dropped: it may start within a piece, and a guest's text must
/// never stand at the start of a line.
void Terminal::seize() {
    serial_.destroy();
    console_.destroy();
    if (std::exchange(running_, false))
        RingWriter(channel(ConsoleStart::serial).input, Semaphore{}).discard();
    direct::seize_uart();
    offer_to_screen(direct::empty_piece);
}

void Terminal::describe(u32 component, ComponentStatus& status) const {
    life_.describe(status);
    if (component == ConsoleStart::serial && !has_serial_)
        status = {.state = RunState::off};
    status.crashes = component == ConsoleStart::serial ? serial_crashes_ : console_crashes_;
}

}  // namespace cairn::root
