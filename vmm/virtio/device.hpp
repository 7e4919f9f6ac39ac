// What all virtio devices have in common: the PCI transport, their status and their queues.
#pragma once

#include "vmm/complaints.hpp"
#include "vmm/pci/function.hpp"
#include "vmm/virtio/queue.hpp"

namespace cairn::vmm::virtio {

/// A device of Virtio 1.x, without the legacy interface. Its caller holds the machine's lock.
class Device : public pci::Function {
public:
    static constexpr unsigned max_queues = max_vectors - 1;

    u32 read_configuration(unsigned offset, unsigned size) final;
    void write_configuration(unsigned offset, unsigned size, u32 value) final;

    /// A quiesced device takes no new chain. Once it is idle too, its state is all that there is
    /// to it, and it leaves the guest's RAM alone.
    void set_quiesced(bool quiesced);
    virtual bool is_idle() const { return true; }

protected:
    struct Model {
        u16 type;
        u32 class_code;
        unsigned queue_count;
        u32 configuration_size;
    };

    /// `name` starts the device's lines in the log.
    Device(GuestMemory& memory, const Model& model, std::string_view name);
    ~Device() = default;

    /// Adds to the features that every device has.
    void offer(u64 features) { offered_ |= features; }
    bool has_accepted(u64 feature) const { return state_.accepted & feature; }

    /// While this does not hold, the device must not touch the guest's RAM.
    bool is_running() const { return state_.is_running; }

    /// Copies the queue's next chain, if there is one and the device may take it.
    bool take(unsigned queue, Chain& chain) {
        return is_running() && !is_quiesced_ && state_.queues[queue].ring.has_chain(memory_) &&
               check(state_.queues[queue].ring.take(memory_, chain));
    }

    void put(unsigned queue, const Chain& chain, u32 written) {
        state_.queues[queue].ring.put(memory_, chain.head, written);
    }

    /// Shows the driver what was put, with at most one interrupt.
    void publish(unsigned queue) {
        if (is_running() && state_.queues[queue].ring.publish(memory_))
            interrupt(cause::queue, state_.queues[queue].vector);
    }

    void rewind(unsigned queue, u16 put_count = 0) { state_.queues[queue].ring.rewind(put_count); }
    void set_polled(unsigned queue, bool polled) { state_.queues[queue].ring.set_polled(polled); }
    u16 size_of(unsigned queue) const { return state_.queues[queue].ring.size(); }

    void mute(unsigned queue) {
        if (is_running() && !is_quiesced_)
            state_.queues[queue].ring.mute(memory_);
    }

    /// Tells the driver that the device's configuration has changed.
    void announce_configuration();

    /// Stops the device until the driver resets it.
    void fail(std::string_view reason);

    /// The queue may hold new chains.
    virtual void serve(unsigned queue) = 0;

    /// None of the chains that were taken may be touched again. The device runs again only after a
    /// reset, which lasts until it is idle.
    virtual void abandon() {}

    /// is_running() has changed.
    virtual void follow_status() {}

    virtual u64 read_device_configuration(u32 /*offset*/, unsigned /*size*/) { return 0; }

    GuestMemory& memory_;
    Complaints complain;

private:
    struct QueueState {
        Queue::Layout layout;
        u16 vector = no_vector;
        Queue ring;
    };

    /// What a reset clears.
    struct State {
        u64 accepted = 0;
        u32 device_feature_select = 0, driver_feature_select = 0;
        u16 configuration_vector = no_vector, queue_select = 0;
        u8 status = 0, causes = 0, generation = 0;
        bool is_running = false;
        bool is_resetting = false;  ///< `status` then keeps its old value.
        QueueState queues[max_queues];
    };
    static_assert(std::is_trivially_copyable_v<State>);

    u64 read_register(unsigned bar, u64 offset, unsigned size) final;
    void write_register(unsigned bar, u64 offset, unsigned size, u64 value) final;
    std::optional<Capability> window_at(unsigned offset) const;
    CommonRegisters read_common();
    void write_common(u32 offset, unsigned size, u64 value);
    void write_queue(QueueState& queue, u32 offset, unsigned size, u32 value);
    u16 vector_or_none(u32 vector) const { return vector < vector_count() ? vector : no_vector; }
    void write_status(u8 value);
    void reset();
    bool is_resetting();
    void update_running();
    void set_running(bool runs);
    void serve_all();
    void interrupt(u8 reason, u16 vector);

    bool check(Breach breach) {
        if (breach != Breach::none) [[unlikely]]
            fail(describe(breach));
        return breach == Breach::none;
    }

    const unsigned queue_count_;
    unsigned window_offset_;
    u64 offered_ = feature::version_1 | feature::indirect | feature::event_index;
    bool is_quiesced_ = false;
    State state_;
};

}  // namespace cairn::vmm::virtio
