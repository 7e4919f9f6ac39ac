#include "drivers/virtio-net/transport.hpp"

#include "lib/pci_capabilities.hpp"
#include <bit>

namespace cairn::virtio_net {
namespace {

using namespace virtio;

namespace common {
using All = CommonRegisters;
constexpr Register device_feature_select{offsetof(All, device_feature_select), 4},
    device_features{offsetof(All, device_features), 4},
    driver_feature_select{offsetof(All, driver_feature_select), 4},
    driver_features{offsetof(All, driver_features), 4},
    configuration_vector{offsetof(All, configuration_vector), 2}, status{offsetof(All, status), 1},
    generation{offsetof(All, generation), 1}, queue_select{offsetof(All, queue_select), 2},
    queue_size{offsetof(All, queue_size), 2}, queue_vector{offsetof(All, queue_vector), 2},
    queue_enable{offsetof(All, queue_enable), 2},
    queue_notify_offset{offsetof(All, queue_notify_offset), 2},
    queue_descriptors{offsetof(All, queue_descriptors), 8},
    queue_available{offsetof(All, queue_available), 8}, queue_used{offsetof(All, queue_used), 8};
}  // namespace common

constexpr u64 reset_timeout = 5 * Waiter::second;

/// A jumbo frame takes five buffers.
constexpr u32 min_queue_size = 8;

}  // namespace

Transport::Transport(Platform& platform, const DriverStart& start, Waiter& waiter)
    : platform_(platform), start_(start), waiter_(waiter), has_interrupt_(start.vectors != 0) {}

// Registers.

u32 Transport::read(Register where) {
    return platform_.read_bar(common_.bar, common_.offset + where.offset, where.size);
}

void Transport::write(Register where, u64 value) {
    u32 offset = common_.offset + where.offset;
    platform_.write_bar(common_.bar, offset, std::min(where.size, 4U), u32(value));
    if (where.size == 8)
        platform_.write_bar(common_.bar, offset + 4, 4, u32(value >> 32));
}

std::optional<u32> Transport::read_configuration(u32 offset, unsigned size) {
    if (!fits(offset, size, configuration_.size))
        return std::nullopt;
    return platform_.read_bar(configuration_.bar, configuration_.offset + offset, size);
}

u8 Transport::generation() {
    return u8(read(common::generation));
}

Outcome<u8> Transport::read_status() {
    u8 value = u8(read(common::status));
    if (value != 0xff)
        return value;
    log("the device does not answer; it was removed or has lost its PCI link");
    return Ending::failed;
}

void Transport::add_status(u8 bits) {
    write(common::status, status_ |= bits);
}

/// A device may be short of vectors. Then all is polled.
void Transport::use_vector(Register where) {
    if (!has_interrupt_)
        return;
    write(where, 0);
    has_interrupt_ = read(where) == 0;
}

// Bring-up.

Outcome<> Transport::locate(u32 configuration_size) {
    pci::for_each_capability(start_.configuration, pci::capability::vendor_specific,
                             [&](Bytes capability) { consider(capability, configuration_size); });
    if (common_.size && doorbells_.size && configuration_.size)
        return {};
    log("the device lacks virtio 1.0's registers in memory space; give QEMU's disable-modern=off");
    return Ending::refused;
}

/// Of each kind, the first that can be used counts.
void Transport::consider(Bytes capability, u32 configuration_size) {
    auto found = read_at<Capability>(capability, 0);
    if (!found || found->length < sizeof(Capability) || found->bar >= std::size(start_.bars) ||
        !fits(found->offset, found->size, std::min<u64>(start_.bars[found->bar].size, ~0U)))
        return;
    auto adopt = [&](Window& window, u32 min_size, u32 alignment) {
        bool is_adopted = !window.size && found->size >= min_size && found->offset % alignment == 0;
        if (is_adopted)
            window = {found->bar, found->offset, found->size};
        return is_adopted;
    };
    if (found->type == Structure::common) {
        adopt(common_, sizeof(CommonRegisters), 4);
    } else if (found->type == Structure::device) {
        adopt(configuration_, configuration_size, 4);
    } else if (found->type == Structure::notification) {
        auto whole = read_at<LongCapability>(capability, 0);
        if (whole && whole->word % 2 == 0 && adopt(doorbells_, sizeof(u16), 2))
            doorbell_stride_ = whole->word;
    }
}

Outcome<> Transport::reset() {
    write(common::status, status_ = 0);
    auto is_reset = [&]() -> Outcome<bool> { return TRY(read_status()) == 0; };
    if (TRY(waiter_.await(reset_timeout, is_reset)))
        return {};
    log("the device did not reset within {} ms", reset_timeout / Waiter::millisecond);
    return Ending::failed;
}

u64 Transport::offered_features() {
    add_status(status::acknowledge);
    add_status(status::driver);
    u64 features = 0;
    for (u32 half : {0, 1}) {
        write(common::device_feature_select, half);
        features |= u64{read(common::device_features)} << (32 * half);
    }
    return features;
}

Outcome<> Transport::agree_on(u64 features) {
    features_ = features;
    for (u32 half : {0, 1}) {
        write(common::driver_feature_select, half);
        write(common::driver_features, u32(features >> (32 * half)));
    }
    add_status(status::features_ok);
    if (!(TRY(read_status()) & status::features_ok) || !has(feature::version_1)) {
        log("the device does not work as virtio 1.0 with the features {:#x}", features);
        add_status(status::failed);
        return Ending::refused;
    }
    use_vector(common::configuration_vector);
    return {};
}

Outcome<> Transport::add_queue(Queue& queue) {
    write(common::queue_select, queue.number());
    u32 size = std::bit_floor(std::min<u32>(read(common::queue_size), Queue::max_size));
    u64 doorbell = u64{read(common::queue_notify_offset)} * doorbell_stride_;
    TRY(read_status());
    if (size < min_queue_size || !fits(doorbell, sizeof(u16), doorbells_.size)) {
        log("cannot use the device: queue {} has {}", queue.number(),
            size < min_queue_size ? "too few entries" : "its doorbell outside its place");
        add_status(status::failed);
        return Ending::refused;
    }
    queue.prepare(u16(size), {doorbells_.bar, doorbells_.offset + u32(doorbell)},
                  has(feature::event_index));
    write(common::queue_size, size);
    use_vector(common::queue_vector);
    write(common::queue_descriptors, device_address(queue.memory().descriptors));
    write(common::queue_available, device_address(queue.memory().available));
    write(common::queue_used, device_address(queue.memory().used));
    write(common::queue_enable, 1);
    return {};
}

void Transport::go_live() {
    add_status(status::driver_ok);
}

Outcome<> Transport::check_health() {
    u8 value = TRY(read_status());
    if (value == status_)
        return {};
    log("the device {} (status {:#x})",
        value & status::needs_reset ? "asks for a reset" : "has stopped", value);
    return Ending::failed;
}

}  // namespace cairn::virtio_net
