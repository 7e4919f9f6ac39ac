// The serial line: the driver and the console that serve it, their channels, and root's own lines.
#pragma once

#include "root/board.hpp"
#include "root/watchdog.hpp"

namespace cairn::root {

/// The two components start and end together, because the driver must never go on with a piece
/// that a dead console began. While they do not run, root writes to the UART itself,
/// and to the screen or its driver. Without a UART or its driver, the console runs alone.
class Terminal {
public:
    Terminal(Memory& memory, const ModuleList& list);

    /// Writes one of root's lines. If the console stalls, this waits once and then drops lines.
    void write_line(std::string_view line);

    /// Makes a guest's channel, before `open`. Returns its client number.
    u32 add_guest(const Module& guest);

    /// The same for a driver or service, after the last guest.
    u32 add_service(std::string_view name);

    /// Makes a service's channel that of the screen, before `open`.
    void add_screen(u32 client, Process& driver);
    void set_screen_given_up(bool is_given_up);

    /// Lets the console read the NetView of each instance of netsvc, before `open`.
    void show_networks(PhysicalRange views, u32 first_client);

    /// Sets up what outlives the two components and starts them, or says why it cannot.
    bool open();

    /// Gives a component its channels, its semaphore and the console's.
    Result<void> connect(const Process& process, u32 client) const;

    /// Has an ISA interrupt signal a client's semaphore, with `interrupt_badge`.
    Result<void> route_irq(const Process& process, u32 client, u8 irq) const;

    /// The semaphore on which a client waits.
    Semaphore wakeup(u32 client) const;

    /// The same with root's badge, and only for `up`.
    Semaphore signaller(u32 client) const { return {{signals_ + client}}; }
    void signal(u32 client) const { (void)signaller(client).up(); }

    /// Whether the console has taken all of a client's output, or is not there to do so.
    bool is_drained(u32 client) const;

    /// Five seconds longer than the line needs for a full channel.
    u64 patience_ms() const;

    /// Waits, for a bounded time, until the console has taken root's lines.
    void drain_root() const;

    /// Deals with crashes and restarts. Returns when to call again, in milliseconds.
    u64 supervise();

    /// Has `supervise` start both anew, once all that is under way has been sent.
    void kill(u32 component) { victim_ = component; }

    /// Lets all output go, for a bounded time, and takes the line back.
    void close();

    /// Takes the line back at once.
    void seize();

    /// Takes the screen from its driver for good, so that root's lines are drawn at once.
    void seize_screen();

    Board& board() { return board_; }
    const Lifecycle& life() const { return life_; }

    /// For the serial driver or the console. The first fills in all but the usage.
    void describe(u32 component, ComponentStatus& status) const;
    ComponentStatus::Usage usage(u32 component) const { return process(component).usage(); }

private:
    Result<void> create_channels();
    Result<void> create_serial();
    Result<void> create_console();
    bool offer_to_screen(Bytes bytes);
    void launch();
    bool notice_crash();
    void notice_hang();
    void crash(const Process& culprit, std::string_view cause, std::string_view backtrace);

    const Process& process(u32 component) const {
        return component == ConsoleStart::serial ? serial_ : console_;
    }

    PhysicalRange channel_pages(u32 client) const;
    ConsoleChannel& channel(u32 client) const;
    Result<void> map_channel(const Process& process, u32 index, u32 client) const;
    bool has_failed() const { return serial_.report() || console_.report(); }
    bool await(auto done) const;

    Memory& memory_;
    const size_t serial_module_, console_module_;  ///< 0 if there is none that can be used.
    const UartInfo& uart_ = boot_info().console.uart;
    const bool has_serial_ = serial_module_ && uart_.address;
    const u8 irq_;
    const std::string_view attach_;

    Process serial_, console_;
    Process* screen_ = nullptr;
    Watchdog serial_watchdog_, console_watchdog_;
    ConsoleStart clients_;
    u32 managing_guest_ = 0, screen_client_ = 0;
    PhysicalRange channels_{}, lasting_{}, net_views_{};
    const Selector wakeups_ = free_selectors.take(ConsoleStart::max_clients);
    const Selector signals_ = free_selectors.take(ConsoleStart::max_clients);
    const Semaphore console_wakeup_{{free_selectors.take()}};
    Board board_{console_wakeup_};

    Lifecycle life_{Restart::on_crash, 0};
    u64 serial_crashes_ = 0, console_crashes_ = 0;
    std::optional<u32> victim_;
    bool running_ = false, stalled_ = false;
};

}  // namespace cairn::root
