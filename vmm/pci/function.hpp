// What all PCI functions have in common: configuration space, BARs, INTx, MSI and MSI-X.
#pragma once

#include "lib/pci_registers.hpp"
#include <cairn/assignment.hpp>
#include <cairn/bytes.hpp>

namespace cairn::vmm::pci {

using namespace pci_registers;

inline constexpr unsigned slot_count = 32;

/// The value is the lowest bit of a BAR.
enum class Space : u8 { memory, ports };

class Bus;

struct Identity {
    u16 vendor, device;
    u32 class_code;
    u8 revision;
};

/// The only function in its slot. A device derives from this, and declares its BARs and
/// capabilities before it is attached.
class Function {
public:
    static constexpr unsigned max_vectors = max_function_vectors;

    explicit Function(Identity identity);
    Function(const Function&) = delete;

    /// 1, 2 or 4 bytes, within one 32-bit word.
    virtual u32 read_configuration(unsigned offset, unsigned size);
    virtual void write_configuration(unsigned offset, unsigned size, u32 value);

    /// 1 to 8 bytes, within the BAR.
    u64 read_bar(unsigned bar, u64 offset, unsigned size);
    void write_bar(unsigned bar, u64 offset, unsigned size, u64 value) {
        if (bar == state_.msix_bar) [[unlikely]]
            write_msix(offset, size, value);
        else
            write_register(bar, offset, size, value);
    }

    /// 0 if there is no such BAR.
    u64 bar_size(unsigned bar) const { return bar < bar_count ? state_.bar_sizes[bar] : 0; }
    Space bar_space(unsigned bar) const { return Space(get<u32>(header::bars + 4 * bar) & 1); }
    bool is_wide(unsigned bar) const { return get<u32>(header::bars + 4 * bar) & bar_flag::wide; }
    u64 bar_address(unsigned bar) const {
        unsigned offset = header::bars + 4 * bar;
        return (is_wide(bar) ? get<u64>(offset) : get<u32>(offset)) & ~u64{0xf};
    }
    bool decodes(Space space) const {
        return get<u16>(header::command) &
               (space == Space::ports ? command::ports : command::memory);
    }

protected:
    ~Function() = default;

    /// `size` is a power of two, and at least 16.
    void add_bar(unsigned bar, Space space, u64 size, u32 flags = 0);

    /// `contents` starts with the ID and a zero for the link. Returns its offset.
    template <typename T>
    unsigned add_capability(const T& contents) {
        unsigned offset = state_.next_capability;
        state_.next_capability += align_up(sizeof(T), 4);
        set(offset, contents);
        list_capability(offset);
        return offset;
    }

    /// Gives the function INTA.
    void add_intx();

    /// Gives it MSI, which has only vector 0.
    void add_msi();

    /// Gives it MSI-X, with a BAR of its own.
    void add_msix(unsigned msix_bar, unsigned vectors);

    // For a function that lays out its capabilities itself. It lists each, and then lets this class
    // act on those for messages. It passes accesses to the MSI-X table on to the last two.
    void list_capability(unsigned offset);
    void adopt_msi(unsigned offset);
    void adopt_msix(unsigned offset);
    u64 read_msix(u32 offset, unsigned size) const;
    void write_msix(u32 offset, unsigned size, u64 value);

    template <typename T>
    T get(unsigned offset) const {
        T value;
        __builtin_memcpy(&value, state_.bytes + offset, sizeof(T));
        return value;
    }

    template <typename T>
    void set(unsigned offset, const T& value) {
        __builtin_memcpy(state_.bytes + offset, &value, sizeof(T));
    }

    /// Lets the guest change the bits of `mask`.
    template <typename T>
    void allow(unsigned offset, T mask) {
        __builtin_memcpy(state_.writable + offset, &mask, sizeof(T));
    }

    bool is_bus_master() const { return get<u16>(header::command) & command::bus_master; }
    bool uses_msi() const { return msi_control() & msi::enabled; }
    bool uses_msix() const { return msix_control() & msix::enabled; }
    unsigned vector_count() const { return state_.vector_count; }
    bool is_masked(unsigned msix_vector) const { return state_.vectors[msix_vector].masked; }

    /// Sends the vector's message, or leaves it pending while it is masked. There may be no such
    /// vector.
    void signal(unsigned vector);
    void clear_pending_vectors() { state_.pending = 0; }

    /// Reaches the interrupt line unless MSI or MSI-X is on, or the guest has disabled INTx.
    void set_intx(bool asserted);

    /// Accesses to the BARs other than that of MSI-X.
    virtual u64 read_register(unsigned /*bar*/, u64 /*offset*/, unsigned /*size*/) { return 0; }
    virtual void write_register(unsigned /*bar*/, u64 /*offset*/, unsigned /*size*/, u64) {}

    /// For a function that maps BARs into the guest. When any BAR on the bus may have changed, all
    /// functions get the first call, and then all the second.
    virtual void unmap_moved_bars() {}
    virtual void map_bars() {}

    /// Whether this is a memory BAR that is on, lies in a window and overlaps no other.
    bool can_be_mapped(unsigned bar) const;

private:
    friend class Bus;

    struct State {
        u8 bytes[configuration_size] = {};
        u8 writable[configuration_size] = {};
        u64 bar_sizes[bar_count] = {};
        u8 last_link = header::capabilities;
        u8 next_capability = header::end;
        u8 msi_offset = 0;
        u8 msix_offset = 0;
        u8 msix_bar = bar_count;
        u8 vector_count = 0;
        u8 slot = 0;
        u64 pending = 0;
        msix::Entry vectors[max_vectors] = {};
    };
    static_assert(std::is_trivially_copyable_v<State>);

    u16 msi_control() const { return state_.msi_offset ? get<u16>(state_.msi_offset + 2) : 0; }
    u16 msix_control() const { return state_.msix_offset ? get<u16>(state_.msix_offset + 2) : 0; }
    void send_msi_or_hold(unsigned vector);
    void send_pending();
    void update_line();

    Bus* bus_ = nullptr;
    State state_;
};

/// Reads from registers that are laid out as `block`. Whatever reaches beyond it gives 0.
template <typename T>
u64 read_part(const T& block, u64 offset, unsigned size) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would leak");
    u64 value = 0;
    if (fits(offset, size, sizeof(T)))
        __builtin_memcpy(&value, reinterpret_cast<const u8*>(&block) + offset, size);
    return value;
}

}  // namespace cairn::vmm::pci
