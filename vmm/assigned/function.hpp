// One of the machine's own PCI functions, as the guest that drives it sees it.
#pragma once

#include "vmm/complaints.hpp"
#include "vmm/pci/function.hpp"
#include "vmm/platform.hpp"
#include <cairn/component.hpp>

namespace cairn::vmm::assigned {

/// Room above the guest's RAM for the large BARs of all its functions. Empty if there are none.
platform::Window high_window(const GuestStart& start);

/// The guest reaches the BARs without exits, except for the pages of the MSI-X table. It has a
/// header of its own, and its own addresses and data for the messages. Its masks go to the device
/// too, so the pending bits are the device's.
///
/// Nothing here protects others: root filters configuration space, and the IOMMU does the rest.
/// This class only has to survive what the guest and the device do.
class Function final : public pci::Function {
public:
    /// `number` is the index of `grant` in GuestStart::functions, which outlives this object.
    Function(const GuestFunction& grant, unsigned number);

    u32 read_configuration(unsigned offset, unsigned size) override;
    void write_configuration(unsigned offset, unsigned size, u32 value) override;

    /// Passes on those of the messages behind `badges` that are this function's.
    void answer_signals(u64 badges) {
        u64 messages = badges >> grant_.first_badge & (bit(grant_.message_count) - 1);
        for (; messages; messages &= messages - 1)
            signal(unsigned(std::countr_zero(messages)));
    }

private:
    /// Where the device has its MSI-X table, all of it.
    struct Table {
        u32 bar = pci::bar_count;
        u64 offset = 0, size = 0;
    };

    struct State {
        Table table;
        u64 mapped_at[pci::bar_count] = {};             ///< 0 while all of a BAR's pages trap.
        u64 shown_words = 0;                            ///< Those that listed capabilities take up.
        bool is_virtual[pci::configuration_size] = {};  ///< The other bytes are the device's.
    };
    static_assert(std::is_trivially_copyable_v<State>);

    // Configuration space, in configuration.cpp.
    void show_header();
    void show_power(unsigned offset);
    void show_express(unsigned offset);
    void show_msi(unsigned offset);
    void show_msix(unsigned offset);
    bool show(unsigned offset, unsigned size);
    void virtualize(unsigned offset, unsigned size);

    template <typename T>
    void virtualize(unsigned offset, T value, T writable);

    // BARs, in bars.cpp.
    u64 read_register(unsigned bar, u64 offset, unsigned size) override;
    void write_register(unsigned bar, u64 offset, unsigned size, u64 value) override;
    bool touches_table(unsigned bar, u64 offset, unsigned size) const;
    void write_table(u64 offset, unsigned size, u64 value);
    void unmap_moved_bars() override;
    void map_bars() override;
    Result<void> map(unsigned bar, GuestPhysical address) const;

    const GuestFunction& grant_;
    u8 number_;
    State state_;
    Complaints complain_;
};

static_assert(sizeof(Function) <= GuestFunction::storage_size);

}  // namespace cairn::vmm::assigned
