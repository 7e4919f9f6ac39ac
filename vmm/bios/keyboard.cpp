#include "vmm/bios/keyboard.hpp"

#include "vmm/bios/low_memory.hpp"
#include "vmm/host.hpp"

namespace cairn::vmm::bios {
namespace {

/// So many polls in a row, each within `poll_gap` of the last, are taken for a wait. A program that
/// works between its polls is not slowed. Times are microseconds.
constexpr unsigned polls_in_a_wait = 8;
constexpr u64 poll_gap = 1000, nap = 50'000;

/// An ESC that nothing follows for so long is the key of that name.
constexpr u64 sequence_patience = 100'000;

/// A key is its scan code of set 1, and in the low byte its character, if it has one.
constexpr u16 no_key = 0, escape_key = 0x011b, backspace_key = 0x0e08, tab_key = 0x0f09,
              enter_key = 0x1c0d;
constexpr char escape = 0x1b;

enum Function : u8 {
    read_key = 0x00,
    poll_key = 0x01,
    get_shift_keys = 0x02,
    store_key = 0x05,
    read_enhanced_key = 0x10,
    poll_enhanced_key = 0x11,
    get_enhanced_shift_keys = 0x12,
};

u16 key_of_character(u8 character) {
    // By scan code, with the ESC character for keys that have none.
    constexpr std::string_view
        plain = "\33\0331234567890-=\33\33qwertyuiop[]\33\33asdfghjkl;'`\33\\zxcvbnm,./\33\33\33 ",
        shifted = "\33\33!@#$%^&*()_+\33\33QWERTYUIOP{}\33\33ASDFGHJKL:\"~\33|ZXCVBNM<>?";
    switch (character) {
    case '\b':
    case 0x7f: return backspace_key;
    case '\t': return tab_key;
    case '\n':
    case '\r': return enter_key;
    default:
        char label = char(character < ' ' ? character + '@' : character);  // Held with Ctrl.
        size_t code = std::min(plain.find(label), shifted.find(label));
        return code == std::string_view::npos ? no_key : u16(code << 8 | character);
    }
}

/// What xterm, the VT220 and Linux's console send after ESC.
u16 key_of_sequence(std::string_view sequence) {
    constexpr struct {
        char text[5];
        u8 code;
    } keys[] = {
        {"[A", 0x48},   {"OA", 0x48},   {"[B", 0x50},   {"OB", 0x50},  // Up, down.
        {"[C", 0x4d},   {"OC", 0x4d},   {"[D", 0x4b},   {"OD", 0x4b},  // Right, left.
        {"[H", 0x47},   {"OH", 0x47},   {"[1~", 0x47},                 // Home.
        {"[F", 0x4f},   {"OF", 0x4f},   {"[4~", 0x4f},                 // End.
        {"[2~", 0x52},  {"[3~", 0x53},                                 // Insert, delete.
        {"[5~", 0x49},  {"[6~", 0x51},                                 // Page up, page down.
        {"OP", 0x3b},   {"OQ", 0x3c},   {"OR", 0x3d},   {"OS", 0x3e},  // F1 to F4.
        {"[[A", 0x3b},  {"[[B", 0x3c},  {"[[C", 0x3d},  {"[[D", 0x3e},  {"[[E", 0x3f},
        {"[11~", 0x3b}, {"[12~", 0x3c}, {"[13~", 0x3d}, {"[14~", 0x3e}, {"[15~", 0x3f},
        {"[17~", 0x40}, {"[18~", 0x41}, {"[19~", 0x42}, {"[20~", 0x43}, {"[21~", 0x44},
        {"[23~", 0x85}, {"[24~", 0x86},  // F11 and F12.
    };
    for (const auto& key : keys) {
        if (sequence == key.text)
            return key.code << 8;
    }
    return no_key;
}

struct Stroke {
    size_t length;  ///< In bytes of input.
    u16 key;
};

/// The first key in `input`, which is not empty; or nothing if its end has yet to come.
std::optional<Stroke> decode(std::string_view input) {
    if (input[0] != escape)
        return Stroke{1, key_of_character(input[0])};
    if (input.size() > 1 && input[1] != '[' && input[1] != 'O')
        return Stroke{1, escape_key};
    for (size_t last = input.starts_with("\33[[") ? 3 : 2; last < input.size(); ++last) {
        if (u8 byte = input[last]; byte < ' ' || byte > '~')
            return Stroke{last, no_key};
        else if (byte >= '@')
            return Stroke{last + 1, key_of_sequence(input.substr(1, last))};
    }
    return std::nullopt;
}

/// The queue's pointers are the guest's to change, so they are forced into it.
u16 in_queue(unsigned offset) {
    return data::keys_offset + ((offset - data::keys_offset) % data::keys_size & ~1U);
}

Variable<u16> slot_at(u16 offset) {
    return {data::base + offset};
}

}  // namespace

Keyboard::Keyboard(GuestMemory& memory, Chipset& chipset, u64 tsc_hz)
    : memory_(memory), chipset_(chipset), microsecond_(tsc_hz / 1'000'000) {
    for (Variable<u16> pointer : {data::first_key, data::next_key, data::keys_start})
        pointer.set(memory_, data::keys_offset);
    data::keys_end.set(memory_, data::keys_offset + data::keys_size);
}

void Keyboard::serve(Call& call) {
    switch (call.ah) {
    case read_key:
    case read_enhanced_key: return read(call);
    case poll_key:
    case poll_enhanced_key: return poll(call);
    case get_shift_keys: call.al = 0; return;  // A terminal does not tell.
    case get_enhanced_shift_keys: call.ax = 0; return;
    case store_key: call.al = !store(call.cx); return;
    default: return;
    }
}

void Keyboard::read(Call& call) {
    if (auto key = first_key()) {
        call.ax = *key;
        data::first_key.set(memory_, in_queue(data::first_key.get(memory_) + 2));
    } else {
        call.repeat_by = sequence_deadline_;
    }
}

void Keyboard::poll(Call& call) {
    auto key = first_key();
    u64 now = host::now();
    polls_ = !key && now - last_poll_ < poll_gap * microsecond_ ? polls_ + 1 : 0;
    if (polls_ == polls_in_a_wait) {
        polls_ = 0;
        call.caller.rest(now + nap * microsecond_);
    }
    last_poll_ = host::now();
    call.set_flag(rflags::zero, !key);
    if (key)
        call.ax = *key;
}

std::optional<u16> Keyboard::first_key() {
    u16 first = in_queue(data::first_key.get(memory_));
    auto is_empty = [&] { return first == in_queue(data::next_key.get(memory_)); };
    if (is_empty())
        receive();
    return is_empty() ? std::nullopt : std::optional(slot_at(first).get(memory_));
}

bool Keyboard::store(u16 key) {
    u16 slot = in_queue(data::next_key.get(memory_)), next = in_queue(slot + 2);
    if (next == in_queue(data::first_key.get(memory_)))
        return false;
    slot_at(slot).set(memory_, key);
    data::next_key.set(memory_, next);
    return true;
}

/// Stores the next key, if one has come. Input that means no key is dropped.
void Keyboard::receive() {
    for (u16 key = no_key; key == no_key;) {
        u8 bytes[16];
        std::string_view input(reinterpret_cast<char*>(bytes),
                               chipset_.peek_serial_input(Com::first, bytes));
        u64 now = host::now(), deadline = std::exchange(sequence_deadline_, never);
        if (input.empty())
            return;
        auto stroke = decode(input);
        if (!stroke && now < deadline) {
            sequence_deadline_ = std::min(deadline, now + sequence_patience * microsecond_);
            return;
        }
        chipset_.consume_serial_input(Com::first, stroke ? stroke->length : 1);
        key = stroke ? stroke->key : escape_key;
        if (std::exchange(after_return_, input[0] == '\r') && input[0] == '\n')
            key = no_key;
        if (key != no_key)
            store(key);
    }
}

}  // namespace cairn::vmm::bios
