#include "vmm/virtio/device.hpp"

namespace cairn::vmm::virtio {
namespace {

constexpr u8 port_bar = 0, register_bar = 1, msix_bar = 2;
constexpr u32 port_bar_size = 16;

/// Each structure has an area of this size in the register BAR, in the order of their types.
constexpr u32 area_size = 0x100;

constexpr u32 offset_of(Structure type) {
    return (std::to_underlying(type) - 1) * area_size;
}

constexpr Structure structure_at(u32 offset) {
    return Structure(offset / area_size + 1);
}

constexpr Capability locate(Structure type, u8 bar, u32 offset, u32 size, u8 length) {
    return {pci::capability::vendor_specific, 0, length, type, bar, {}, offset, size};
}

constexpr u32 half(u64 value, u32 select) {
    return select < 2 ? u32(value >> 32 * select) : 0;
}

constexpr void set_half(u64& value, u32 select, u32 word) {
    if (select < 2)
        value ^= u64{half(value, select) ^ word} << 32 * select;
}

/// A register counts as written only with its own width.
constexpr u32 access(u32 offset, unsigned size) {
    return offset << 4 | size;
}

#define REGISTER(name) access(offsetof(CommonRegisters, name), sizeof(CommonRegisters::name))

}  // namespace

Device::Device(GuestMemory& memory, const Model& model, std::string_view name)
    : Function({pci_vendor, u16(first_pci_device + model.type), model.class_code, 1}),
      memory_(memory), complain(name), queue_count_(model.queue_count) {
    add_bar(port_bar, pci::Space::ports, port_bar_size);
    add_bar(register_bar, pci::Space::memory, page_size);
    add_intx();
    add_msix(msix_bar, queue_count_ + 1);

    auto add = [&](Structure type, u32 size) {
        add_capability(locate(type, register_bar, offset_of(type), size, sizeof(Capability)));
    };
    auto add_long = [&](Structure type, u8 bar, u32 offset, u32 size) {
        return add_capability(
            LongCapability{locate(type, bar, offset, size, sizeof(LongCapability)), 0});
    };
    add(Structure::common, sizeof(CommonRegisters));
    add(Structure::causes, 1);
    if (model.configuration_size != 0)
        add(Structure::device, model.configuration_size);

    // A driver takes the first that it can use, and a port's exit costs less than half as much.
    add_long(Structure::notification, port_bar, 0, 4);
    add_long(Structure::notification, register_bar, offset_of(Structure::notification), 4);

    window_offset_ = add_long(Structure::window, 0, 0, 0);
    allow<u8>(window_offset_ + offsetof(Capability, bar), 0xff);
    allow(window_offset_ + offsetof(Capability, offset), ~u64{0});
    allow(window_offset_ + offsetof(LongCapability, word), ~u32{0});
}

/// The BAR access that an access to this part of configuration space stands for.
std::optional<Capability> Device::window_at(unsigned offset) const {
    auto window = get<Capability>(window_offset_);
    if (align_down(offset, 4) != window_offset_ + offsetof(LongCapability, word) ||
        !is_power_of_two(window.size) || window.size > 4 ||
        !fits(window.offset, window.size, bar_size(window.bar)))
        return std::nullopt;
    return window;
}

u32 Device::read_configuration(unsigned offset, unsigned size) {
    if (auto window = window_at(offset))
        set(align_down(offset, 4), u32(read_bar(window->bar, window->offset, window->size)));
    return Function::read_configuration(offset, size);
}

void Device::write_configuration(unsigned offset, unsigned size, u32 value) {
    Function::write_configuration(offset, size, value);
    if (auto window = window_at(offset))
        write_bar(window->bar, window->offset, window->size,
                  bits(get<u32>(align_down(offset, 4)), 8 * window->size - 1, 0));
    if (is_running() && !is_bus_master() && !is_idle())
        fail("bus mastering was turned off while requests were under way");
    update_running();
}

u64 Device::read_register(unsigned bar, u64 offset, unsigned size) {
    if (bar != register_bar)
        return 0;
    if (offset == offset_of(Structure::causes)) {
        set_intx(false);
        return std::exchange(state_.causes, 0);
    }
    switch (structure_at(offset)) {
    case Structure::common: return pci::read_part(read_common(), offset, size);
    case Structure::device: return read_device_configuration(offset % area_size, size);
    default: return 0;
    }
}

void Device::write_register(unsigned bar, u64 offset, unsigned size, u64 value) {
    if (offset == (bar == port_bar ? 0 : offset_of(Structure::notification))) {
        if (u16(value) < queue_count_)
            serve(u16(value));
    } else if (bar == register_bar && structure_at(offset) == Structure::common) {
        write_common(offset, size, value);
    }
}

CommonRegisters Device::read_common() {
    if (is_resetting())
        return {.status = state_.status};
    CommonRegisters registers{
        .device_feature_select = state_.device_feature_select,
        .device_features = half(offered_, state_.device_feature_select),
        .driver_feature_select = state_.driver_feature_select,
        .driver_features = half(state_.accepted, state_.driver_feature_select),
        .configuration_vector = state_.configuration_vector,
        .queue_count = u16(queue_count_),
        .status = state_.status,
        .generation = state_.generation,
        .queue_select = state_.queue_select,
        .queue_vector = no_vector,
    };
    if (state_.queue_select < queue_count_) {
        const QueueState& queue = state_.queues[state_.queue_select];
        registers.queue_size = queue.layout.size;
        registers.queue_vector = queue.vector;
        registers.queue_enable = queue.ring.is_enabled();
        registers.queue_descriptors = queue.layout.descriptors.value;
        registers.queue_available = queue.layout.available.value;
        registers.queue_used = queue.layout.used.value;
    }
    return registers;
}

[[gnu::noinline]] void Device::write_common(u32 offset, unsigned size, u64 value) {
    if (is_resetting())
        return;
    if (size == 8) {
        write_common(offset, 4, u32(value));
        return write_common(offset + 4, 4, value >> 32);
    }
    u32 word = u32(value);
    switch (access(offset, size)) {
    case REGISTER(device_feature_select): state_.device_feature_select = word; break;
    case REGISTER(driver_feature_select): state_.driver_feature_select = word; break;
    case REGISTER(driver_features):
        if (!(state_.status & status::features_ok))
            set_half(state_.accepted, state_.driver_feature_select, word);
        break;
    case REGISTER(configuration_vector): state_.configuration_vector = vector_or_none(word); break;
    case REGISTER(status): write_status(u8(word)); break;
    case REGISTER(queue_select): state_.queue_select = u16(word); break;
    default:
        if (state_.queue_select < queue_count_)
            write_queue(state_.queues[state_.queue_select], offset, size, word);
    }
}

void Device::write_queue(QueueState& queue, u32 offset, unsigned size, u32 value) {
    constexpr u32 addresses = offsetof(CommonRegisters, queue_descriptors);
    Queue::Layout& layout = queue.layout;
    if (access(offset, size) == REGISTER(queue_vector))
        queue.vector = vector_or_none(value);
    if (queue.ring.is_enabled())
        return;
    if (access(offset, size) == REGISTER(queue_size)) {
        layout.size = u16(value);
    } else if (access(offset, size) == REGISTER(queue_enable) && value == 1) {
        check(queue.ring.enable(memory_, layout, state_.accepted));
    } else if (size == 4 && offset % 4 == 0 && offset >= addresses &&
               offset < sizeof(CommonRegisters)) {
        GuestPhysical* fields[] = {&layout.descriptors, &layout.available, &layout.used};
        set_half(fields[(offset - addresses) / 8]->value, offset % 8 / 4, value);
    }
}

/// Only a reset clears bits.
void Device::write_status(u8 value) {
    if (value == 0)
        return reset();
    if ((state_.accepted & ~offered_) || !has_accepted(feature::version_1))
        value &= ~status::features_ok;
    state_.status |= value & ~status::needs_reset;
    update_running();
}

/// The driver must wait until the status reads 0 (section 4.1.4.3.2), so no vCPU needs to.
void Device::reset() {
    set_running(false);
    state_ = {.status = state_.status, .is_resetting = true};
    abandon();
    set_intx(false);
    clear_pending_vectors();
}

bool Device::is_resetting() {
    if (state_.is_resetting && is_idle())
        state_ = {};
    return state_.is_resetting;
}

void Device::update_running() {
    constexpr u8 ready = status::features_ok | status::driver_ok;
    set_running((state_.status & (ready | status::needs_reset)) == ready && !state_.is_resetting &&
                is_bus_master());
}

void Device::set_running(bool runs) {
    if (std::exchange(state_.is_running, runs) != runs) {
        follow_status();
        serve_all();
    }
}

void Device::set_quiesced(bool quiesced) {
    is_quiesced_ = quiesced;
    serve_all();
}

void Device::serve_all() {
    for (unsigned queue = 0; queue < queue_count_ && is_running(); ++queue)
        serve(queue);
}

[[gnu::cold, gnu::noinline]] void Device::fail(std::string_view reason) {
    complain("{}; the device stops until its driver resets it", reason);
    state_.status |= status::needs_reset;
    set_running(false);
    abandon();
    announce_configuration();
}

[[gnu::noinline]] void Device::announce_configuration() {
    ++state_.generation;
    if (state_.status & status::driver_ok)
        interrupt(cause::configuration, state_.configuration_vector);
}

/// With MSI-X, the ISR status shows only changes of configuration (section 4.1.4.5.1).
void Device::interrupt(u8 reason, u16 vector) {
    if (uses_msix()) {
        state_.causes |= reason & cause::configuration;
        signal(vector);
    } else {
        state_.causes |= reason;
        set_intx(true);
    }
}

}  // namespace cairn::vmm::virtio
