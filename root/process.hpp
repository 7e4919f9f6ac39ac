// A component as root sees it: a PD, and the memory and objects that root has spent on it.
#pragma once

#include "root/backtrace.hpp"
#include "root/reports.hpp"
#include "root/shares.hpp"
#include <cairn/elf.hpp>

namespace cairn::root {

/// Goes through `create`, any of the calls that give it something, `start` and `destroy`, and can
/// then be created again. After an error it must be destroyed. Nothing reaches a component but
/// through this class, so its audit lines are complete.
class Process {
public:
    /// Whether each delegation is logged.
    static inline bool audits = false;

    static constexpr size_t max_extents = 48;

    struct Settings {
        std::string_view name, program;
        PhysicalRange image;
        u64 quota_pages;
        Share share;
        /// A VMM's vCPUs, each of which gets a handler and an SC. Other programs have none.
        std::span<const u16> handler_cpus;
        u16 cpu = 0;  ///< Where a program without handlers runs.
    };

    /// What the settings refer to must outlive it.
    Process(Memory& memory, const Settings& settings)
        : memory_(memory), settings_(settings), selectors_(free_selectors.take(selector_total())) {}

    /// For the lives that follow.
    void set_share(Share share) { settings_.share = share; }
    void set_cpu(u16 cpu) { settings_.cpu = cpu; }
    void add_quota(u64 pages) { settings_.quota_pages += pages; }

    /// Whether the image is a program that `create` takes.
    bool is_loadable() const { return program().has_value(); }

    /// Makes the PD and its threads, and loads the image. The PD holds root's portals and the
    /// timer.
    Result<void> create();

    /// Maps memory that root keeps, or that others map too.
    Result<void> map_shared(u64 address, PhysicalRange pages, Rights rights) const;

    /// Maps zeroed memory of its own, and returns root's view of it.
    Result<std::span<u8>> map_private(u64 address, u64 size, Rights rights);

    /// A guest's RAM comes in three steps, because zeroing it can take long. The second does a
    /// bounded part, and returns whether that was the last. The third maps it with
    /// the largest pages, at a multiple of 1 GiB.
    Result<void> reserve_ram(u64 size);
    bool zero_ram(bool is_for_devices);
    Result<void> map_ram(u64 address, Rights rights) const;

    /// Right after `reserve_ram`: from now on `destroy` keeps the RAM, to be zeroed again.
    void keep_ram() { kept_count_ = extent_count_; }

    /// Its pieces in order, from `reserve_ram` until `destroy`.
    std::span<const PhysicalRange> ram() const { return ram_; }

    /// Maps part of a module without write access, and no byte around it.
    Result<void> map_constant(u64 address, PhysicalRange source, Rights rights);

    /// Returns root's view of the read-only start information.
    template <typename Start>
    Result<Start*> map_start_info() {
        auto bytes = TRY(map_private(start_info_address, sizeof(Start), Rights::read));
        return reinterpret_cast<Start*>(bytes.data());
    }

    Result<void> grant(Capability capability, Selector selector, Rights rights, u8 badge = 0) const;
    Result<void> grant_ports(u16 first, u16 count) const;

    /// Lets an interrupt signal a semaphore of this component's, through all of its lives.
    Result<void> route_interrupt(Semaphore semaphore, u32 interrupt, InterruptFlags flags) const;

    Result<Semaphore::Message> route_message(Semaphore semaphore, Device device) const;

    /// Logs a delegation to it, or to its device.
    void audit(std::string_view kind, u64 base, u64 size, Rights rights) const;

    Result<void> start();

    /// Destroys the PD, but keeps its memory from others until `destroy`.
    void halt();

    /// Stops it on every CPU and takes everything back. It need not have been created.
    void destroy();

    Domain domain() const { return {{selectors_}}; }
    std::string_view name() const { return settings_.name; }
    std::span<const u16> handler_cpus() const { return settings_.handler_cpus; }

    bool is_running() const { return started_at_ && !report(); }

    /// How it has ended, if it has, from `start` until `destroy`.
    std::optional<Report> report() const;

    /// For an exception, before `destroy`. Otherwise it is empty.
    Backtrace backtrace(const Report& report) const;

    /// All zeroes unless it has been started. `own_memory` is all that is private to it.
    ComponentStatus::Usage usage() const;

    u64 private_bytes() const { return size_of({extents_, extent_count_}); }
    u64 ram_bytes() const { return size_of(ram_); }
    u64 quota_bytes() const { return settings_.quota_pages * page_size; }
    u64 image_bytes() const { return align_up(settings_.image.size, page_size); }

private:
    /// Root's selectors for each thread. They follow those of the PD and of a service's idle SC.
    enum Part : u8 { thread_part, sc_part, request_part, exception_part, part_count };
    static constexpr Selector first_part = 2;
    static constexpr u64 handler_size = ThreadSlot::stack_size + ThreadSlot::storage_size;

    u64 thread_count() const { return 1 + settings_.handler_cpus.size(); }
    u64 selector_total() const { return first_part + thread_count() * part_count; }
    Selector idle_sc() const { return selectors_ + 1; }
    bool has_idle_sc() const { return settings_.share.priority > highest_guest_priority; }

    Selector selector_of(ThreadSlot slot, Part part) const {
        return selectors_ + first_part + slot.index * part_count + part;
    }

    u16 cpu_of(ThreadSlot slot) const {
        auto cpus = settings_.handler_cpus;
        return cpus.empty() ? settings_.cpu : cpus[slot.index ? slot.index - 1 : 0];
    }

    PhysicalRange stack_of(ThreadSlot handler) const {
        return {handler_pages_.base + (handler.index - 1) * handler_size, ThreadSlot::stack_size};
    }

    std::optional<elf::Program> program() const {
        return elf::Program::parse(Memory::view(settings_.image), image_limit);
    }

    static u64 size_of(std::span<const PhysicalRange> extents);

    Result<void> load(const elf::Segment64& segment);
    Result<Thread> create_thread(ThreadSlot slot, u64 entry);
    Result<void> create_handlers();
    Result<PhysicalRange> own(Result<PhysicalRange> taken);

    Memory& memory_;
    Settings settings_;
    const Selector selectors_;
    Mailbox mailbox_;

    PhysicalRange extents_[max_extents] = {};
    size_t extent_count_ = 0, kept_count_ = 0;
    PhysicalRange handler_pages_{};  ///< Each one's stack, and then its storage.
    std::span<const PhysicalRange> ram_, dirty_ram_;
    u64 zeroed_ = 0;  ///< Of the first dirty piece.
    Stack first_stack_{};
    Region code_{};
    std::optional<u64> started_at_;
};

/// Why a Process could not be set up, and what to do about it.
Text<160> explain(Error error);

inline constexpr std::string_view not_loadable =
    "the file is not a Cairn component, or is cut short; check its path, and copy it again";

}  // namespace cairn::root
