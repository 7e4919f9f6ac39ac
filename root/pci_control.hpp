// Stops, resets and starts one PCI function. Sections are those of PCI Express 5.0, and times are
// milliseconds.
#pragma once

#include "root/pci.hpp"

namespace cairn::root::pci {

/// Never waits: after `stop`, the owner calls `advance` until that gives `never`.
class Control {
public:
    struct Message {
        u64 address, data;
    };

    /// Remembers what the firmware has set up, which a reset loses. A function that reports errors
    /// can have the machine stopped.
    Control(ConfigSpace& space, Device device, const Bars& bars, bool reports_errors = true);

    /// Has it reset by its bridge from now on. All on that bus must be given the same times.
    void reset_through(Device bridge);

    /// Ends its DMA and interrupts, and begins its reset. If it has none, its DMA goes on for
    /// `grace`, since a transfer that is only held up would resume in the owner's next life.
    void stop(u64 now, u64 grace = 0);

    /// Returns when to call again.
    u64 advance(u64 now);

    Device device() const { return device_; }
    bool is_ready() const { return stage_ == Stage::ready; }
    bool can_reset() const { return reset_ != Reset::none; }

    /// Where MSI-X has its first entry, if the function has a table that lies within its BAR.
    std::optional<u64> table_address() const { return table_; }
    unsigned message_count() const { return table_ ? table_size_ : msi_ != 0; }

    /// Once it is ready, for a native driver. `table` is the mapping of `table_address`.
    void start(std::optional<Message> message, volatile u32* table);

    /// The same for a guest, which itself turns on bus mastering and messages.
    void hand_over(Message for_msi);

    /// Writes what a reset has lost, and leaves bus mastering off. Any CPU may call this.
    void restore(std::optional<Message> for_msi) const;

private:
    enum class Reset : u8 { none, function, advanced, power, bus };
    enum class Stage : u8 { running, finishing, draining, held, asleep, recovering, ready, lost };

    u16 read(unsigned at) const { return space_.read16(device_, u16(at)); }
    void write(unsigned at, u16 value) const { space_.write16(device_, u16(at), value); }
    Reset choose_reset() const;
    u64 drain(u64 now);
    bool has_pending_requests() const;
    u64 begin_reset(u64 now);
    u64 enter(Stage stage, u64 now, u64 delay);
    void set_power_state(u16 state) const;
    void hold_bus(bool is_held) const;
    void set_up_msi(Message message) const;

    ConfigSpace& space_;
    const Device device_;
    const u8 power_, msi_, msi_x_, express_, advanced_;
    const u32 id_;  ///< The vendor's, and then the device's.
    Reset reset_;
    Device bridge_ = 0;
    unsigned table_size_ = 0;
    std::optional<u64> table_;

    u32 saved_bars_[bar_count] = {}, saved_sizes_[bar_count] = {};
    u16 sizes_at_ = 0;  ///< Of resizable BARs.
    u8 size_count_ = 0;
    u16 device_control_ = 0, link_control_ = 0, device_control_2_ = 0;

    Stage stage_ = Stage::running;
    u64 since_ = 0, until_ = 0;  ///< When the stage began, and the least that it lasts.
};

}  // namespace cairn::root::pci
