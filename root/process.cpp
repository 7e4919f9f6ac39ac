#include "root/process.hpp"

namespace cairn::root {
namespace {

/// A device may read without snooping the caches, and must not find the last owner's data.
void zero_past_caches(std::span<u8> bytes) {
    for (u64& word : std::span(reinterpret_cast<u64*>(bytes.data()), bytes.size() / sizeof(u64)))
        asm volatile("movnti %1, %0" : "=m"(word) : "r"(u64{0}));
    asm volatile("sfence" : : : "memory");
}

}  // namespace

Result<void> Process::create() {
    auto image = program();
    if (!image)
        return Error::bad_argument;
    mailbox_.renew();
    TRY(Domain::create(domain().selector, machine_domain, settings_.quota_pages));

    Result<void> loaded;
    image->for_each_segment([&](const elf::Segment64& segment) {
        if (loaded)
            loaded = load(segment);
    });
    TRY(loaded);

    TRY(grant(timer, selectors::timer, Rights::down));
    TRY(create_thread(ThreadSlot{0}, image->entry()));
    if (has_idle_sc())
        TRY(shares::idle.create(idle_sc(), cpu_of(ThreadSlot{0})));
    if (!settings_.handler_cpus.empty())
        return create_handlers();
    TRY(settings_.share.create(selector_of(ThreadSlot{0}, sc_part), settings_.cpu));
    return {};
}

Result<void> Process::load(const elf::Segment64& segment) {
    Rights rights = Rights::read;
    if (segment.flags & elf::may_write)
        rights |= Rights::write;
    if (segment.flags & elf::may_execute) {
        rights |= Rights::execute;
        code_ = {segment.address, segment.memory_size};
    }

    PhysicalRange source{settings_.image.base + segment.offset, segment.file_size};
    u64 lead = segment.address % page_size;
    if (!has(rights, Rights::write) && lead == 0 && segment.file_size == segment.memory_size)
        return map_constant(segment.address, source, rights);
    auto copy = TRY(map_private(segment.address - lead, lead + segment.memory_size, rights));
    std::ranges::copy(Memory::view(source), copy.subspan(lead).begin());
    first_stack_ = {segment.address - lead, copy};  // The last segment is the stack.
    return {};
}

Result<Thread> Process::create_thread(ThreadSlot slot, u64 entry) {
    Portal request{{selector_of(slot, request_part)}};
    Portal exception{{selector_of(slot, exception_part)}};
    TRY(mailbox_.open(memory_, cpu_of(slot), request.selector, exception.selector));
    TRY(grant(request, slot.root(), Rights::call));
    for (Selector vector = 0; vector < exception_count; ++vector)
        TRY(grant(exception, slot.exceptions() + vector, Rights::call));
    return Thread::create(selector_of(slot, thread_part), domain(),
                          {cpu_of(slot), 0, u32(slot.exceptions())}, slot.message(),
                          entry ? 0 : slot.stack_pointer(), entry);
}

Result<void> Process::create_handlers() {
    handler_pages_ = TRY(own(memory_.take(settings_.handler_cpus.size() * handler_size)));
    for (ThreadSlot slot{1}; slot.index < thread_count(); ++slot.index) {
        PhysicalRange stack = stack_of(slot);
        TRY(map_shared(slot.stack_base(), stack, read_write));
        TRY(map_shared(slot.storage(), {stack.base + stack.size, ThreadSlot::storage_size},
                       read_write));
        Thread handler = TRY(create_thread(slot, 0));
        auto sc = TRY(settings_.share.create(selector_of(slot, sc_part), cpu_of(slot)));
        TRY(grant(handler, slot.thread(), Rights::handle));
        TRY(grant(sc, slot.sc(), Rights::schedule));
    }
    return has_idle_sc() ? grant({idle_sc()}, selectors::idle_time, Rights::schedule)
                         : Result<void>();
}

Result<void> Process::map_shared(u64 address, PhysicalRange pages, Rights rights) const {
    if (pages.size)
        audit("memory", pages.base, pages.size, rights);
    return map(domain(), address, pages, rights);
}

Result<std::span<u8>> Process::map_private(u64 address, u64 size, Rights rights) {
    PhysicalRange extent = TRY(own(memory_.take(size)));
    TRY(map_shared(address, extent, rights));
    return Memory::view(extent);
}

Result<void> Process::reserve_ram(u64 size) {
    size_t first = extent_count_;
    for (u64 block_size : {GiB, large_page_size, page_size}) {
        while (auto extent = own(memory_.take_dirty_blocks(size, block_size)))
            size -= extent->size;
    }
    ram_ = dirty_ram_ = {extents_ + first, extent_count_ - first};
    zeroed_ = 0;
    return size == 0 ? Result<void>() : Error::no_memory;
}

bool Process::zero_ram(bool is_for_devices) {
    for (u64 allowance = 32 * MiB; allowance && !dirty_ram_.empty();) {
        PhysicalRange piece = dirty_ram_.front();
        u64 size = std::min(allowance, piece.size - zeroed_);
        std::span step = Memory::view(piece).subspan(zeroed_, size);
        if (is_for_devices)
            zero_past_caches(step);
        else
            __builtin_memset(step.data(), 0, size);
        allowance -= size;
        zeroed_ += size;
        if (zeroed_ == piece.size) {
            dirty_ram_ = dirty_ram_.subspan(1);
            zeroed_ = 0;
        }
    }
    return dirty_ram_.empty();
}

Result<void> Process::map_ram(u64 address, Rights rights) const {
    if (!dirty_ram_.empty())
        panic("RAM that has not been zeroed is to be handed out");
    for (PhysicalRange piece : ram_) {
        TRY(map_shared(address, piece, rights));
        address += piece.size;
    }
    return {};
}

/// Whole pages are shared. The rest is copied, because its page holds foreign bytes too.
Result<void> Process::map_constant(u64 address, PhysicalRange source, Rights rights) {
    u64 shared = source.base % page_size ? 0 : align_down(source.size, page_size);
    TRY(map_shared(address, {source.base, shared}, rights));
    if (Bytes rest = Memory::view(source).subspan(shared); !rest.empty())
        std::ranges::copy(rest, TRY(map_private(address + shared, rest.size(), rights)).begin());
    return {};
}

/// Notes memory that `destroy` is to give back.
Result<PhysicalRange> Process::own(Result<PhysicalRange> taken) {
    PhysicalRange extent = TRY(taken);
    if (extent_count_ == max_extents) {
        memory_.give_back(extent);
        return Error::no_memory;
    }
    return extents_[extent_count_++] = extent;
}

Result<void> Process::grant(Capability capability, Selector selector, Rights rights,
                            u8 badge) const {
    audit("capability", capability.selector, 1, rights);
    return domain().receive(capability.range(), Space::capability, selector, rights, badge);
}

Result<void> Process::grant_ports(u16 first, u16 count) const {
    audit("port", first, count, Rights::read);
    return domain().receive({Space::port, first, count}, Space::port, first, Rights::read);
}

Result<void> Process::route_interrupt(Semaphore semaphore, u32 interrupt,
                                      InterruptFlags flags) const {
    if (audits)
        log("audit {}: interrupt {:#x}", name(), interrupt);
    return semaphore.bind_interrupt(machine_domain, interrupt, cpu_of(ThreadSlot{0}), flags);
}

Result<Semaphore::Message> Process::route_message(Semaphore semaphore, Device device) const {
    if (audits)
        log("audit {}: device {:#x}", name(), device);
    return semaphore.bind_message(machine_domain, device, cpu_of(ThreadSlot{0}));
}

void Process::audit(std::string_view kind, u64 base, u64 size, Rights rights) const {
    if (audits)
        log("audit {}: {} {:#x} {:#x} rights {:#x}", name(), kind, base, size, rights);
}

Result<void> Process::start() {
    started_at_ = read_tsc();
    ExecutionContext first{{selector_of(ThreadSlot{0}, thread_part)}};
    if (has_idle_sc())
        TRY(SchedulingContext{{idle_sc()}}.bind(first));
    ThreadSlot owner{settings_.handler_cpus.empty() ? 0U : 1U};
    return SchedulingContext{{selector_of(owner, sc_part)}}.bind(first);
}

void Process::halt() {
    started_at_.reset();
    must(release({Space::capability, selectors_, selector_total()}), "destroy a component");
}

void Process::destroy() {
    halt();
    ram_ = dirty_ram_ = {extents_, kept_count_};
    zeroed_ = 0;
    for (PhysicalRange extent :
         std::span(extents_, std::exchange(extent_count_, kept_count_)).subspan(kept_count_))
        memory_.give_back(extent);
}

std::optional<Report> Process::report() const {
    for (ThreadSlot slot{0}; started_at_ && slot.index < thread_count(); ++slot.index) {
        if (auto found = mailbox_.look(cpu_of(slot)))
            return found;
    }
    return std::nullopt;
}

Backtrace Process::backtrace(const Report& report) const {
    if (report.kind != Report::Kind::exception)
        return {};
    ThreadSlot slot = ThreadSlot::of_stack(report.rsp);
    Stack stack = first_stack_;
    if (slot.index != 0 && slot.index < thread_count())
        stack = {slot.stack_base(), Memory::view(stack_of(slot))};
    return trace_back(settings_.program, report.rip, report.rsp, stack, code_);
}

ComponentStatus::Usage Process::usage() const {
    if (!started_at_)
        return {};
    auto time_of = [](Selector selector) {
        auto used = SchedulingContext{{selector}}.usage();
        return used ? used->time : 0;  // Not each of the selectors holds an SC.
    };
    u64 time = time_of(idle_sc());
    for (ThreadSlot slot{0}; slot.index < thread_count(); ++slot.index)
        time += time_of(selector_of(slot, sc_part));
    return {.uptime_us = to_microseconds(read_tsc() - *started_at_),
            .cpu_us = to_microseconds(time),
            .own_memory = private_bytes() - ram_bytes(),
            .kernel_memory = must(domain().usage(), "query a PD").used_pages * page_size};
}

u64 Process::size_of(std::span<const PhysicalRange> extents) {
    u64 sum = 0;
    for (PhysicalRange extent : extents)
        sum += extent.size;
    return sum;
}

Text<160> explain(Error error) {
    if (error == Error::no_memory)
        return Text<160>("the machine has no memory left for it; add memory, or run less");
    return Text<160>("the kernel answered {} while it was being set up; check that the kernel and "
                     "the modules are from one build",
                     error);
}

}  // namespace cairn::root
