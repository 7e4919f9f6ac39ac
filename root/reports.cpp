#include "root/reports.hpp"

namespace cairn::root {
namespace {

/// Only its CPU's handler writes a note. That may be held up in a call from a life that has ended,
/// but finishes it before it takes one from a later life, so lives only go up.
struct Note {
    std::atomic<u64> life;  ///< Storing it publishes `report`.
    Report report;
};

constexpr size_t mailbox_count = ConsoleStart::max_clients;

struct Handler {
    Note* notes;  ///< By mailbox. Null until the handler has its memory.
    std::optional<Thread> thread;
} handlers[max_cpus];

struct Label {
    u64 cpu : 12, mailbox : 8, life : 44;
};
static_assert(max_cpus <= 1 << 12 && mailbox_count <= 256);

ThreadSlot slot_of(u16 cpu) {
    return {first_handler_slot + cpu};
}

/// A thread that faulted does so again until root has destroyed it.
template <Report::Kind kind>
[[noreturn]] void take_note(u64 from, u64 word, u64) {
    auto label = std::bit_cast<Label>(from);
    Note& note = handlers[label.cpu].notes[label.mailbox];
    if (note.life != label.life) {
        note.report = Report::of_call(label.cpu, kind, word);
        note.life = label.life;
        (void)events.up();
    }
    reply();
}

std::string_view exception_name(u64 vector) {
    switch (vector) {
    case exception::divide: return "division error";
    case exception::debug: return "debug trap";
    case exception::breakpoint: return "breakpoint";
    case exception::invalid_opcode: return "invalid opcode or panic";
    case exception::no_fpu: return "FPU instruction";
    case exception::stack: return "stack fault";
    case exception::general_protection: return "protection fault";
    case exception::page_fault: return "page fault";
    default: return "exception";
    }
}

}  // namespace

Result<Thread> handler_on(Memory& memory, u16 cpu) {
    Handler& handler = handlers[cpu];
    ThreadSlot slot = slot_of(cpu);
    if (!handler.notes) {
        constexpr u64 stack_size = ThreadSlot::stack_size;
        PhysicalRange pages = TRY(memory.take(stack_size + mailbox_count * sizeof(Note)));
        auto mapped = map(machine_domain, slot.stack_base(), {pages.base, stack_size}, read_write);
        if (!mapped) {
            TRY(release({Space::memory, slot.stack_base() / page_size, stack_size / page_size}));
            memory.give_back(pages);
            return mapped.error();
        }
        handler.notes = reinterpret_cast<Note*>(&Memory::view(pages)[stack_size]);
    }
    if (!handler.thread) {
        handler.thread = TRY(Thread::create(handler_selectors + cpu, machine_domain, {cpu, 0, 0},
                                            slot.message(), slot.stack_pointer()));
    }
    return *handler.thread;
}

Report Report::of_call(u16 cpu, Kind kind, u64 word) {
    const CpuState& got = reinterpret_cast<const Message*>(slot_of(cpu).message())->state;
    return {kind, word, got.rip, got.gpr[Register::rsp], got.address, got.detail};
}

End Report::end() const {
    switch (kind == Kind::request ? Ending{word} : Ending::failed) {
    case Ending::powered_off: return End::powered_off;
    case Ending::reboot: return End::reboot;
    case Ending::refused: return End::refused;
    default: return End::crashed;
    }
}

Text<160> Report::cause() const {
    if (kind == Kind::request && word > std::to_underlying(Ending::failed))
        return Text<160>("it sent root the unknown request {:#x}", word);
    if (kind == Kind::request && Ending{word} != Ending::failed)
        return Text<160>("it ended unasked");
    if (kind == Kind::request)
        return Text<160>("it gave up; its last lines say why");
    Text<160> text("{} at RIP {:#x} (vector {}, error code {:#x}", exception_name(word), rip, word,
                   error_code);
    if (word == exception::page_fault)
        text.append(", address {:#x}", address);
    text.append(")");
    return text;
}

Mailbox::Mailbox() {
    static u8 used = 0;
    if (used == mailbox_count)
        panic("there are more components than mailboxes");
    number_ = used++;
}

Result<void> Mailbox::open(Memory& memory, u16 cpu, Selector request, Selector exception) const {
    Thread handler = TRY(handler_on(memory, cpu));
    auto label = std::bit_cast<u64>(Label{cpu, number_, life_});
    TRY(Portal::create(request, handler, take_note<Report::Kind::request>, label));
    TRY(Portal::create(exception, handler, take_note<Report::Kind::exception>, label,
                       Report::state));
    return {};
}

std::optional<Report> Mailbox::look(u16 cpu) const {
    const Note& note = handlers[cpu].notes[number_];
    return note.life == life_ ? std::optional(note.report) : std::nullopt;
}

}  // namespace cairn::root
