// As much of the ACPI Machine Language as the DSDT needs (ACPI 6.5, chapter 20).
#pragma once

#include "vmm/acpi/writer.hpp"

namespace cairn::vmm {

/// Each call appends one term. A term that holds others takes a function that appends them.
/// Names are four characters, after a backslash if they start at the root.
class Aml {
public:
    explicit Aml(TableWriter& out) : out_(out) {}

    void scope(std::string_view path, auto body) {
        out_.put(scope_op);
        named_block(path, body);
    }

    void device(std::string_view path, auto body) {
        out_.put(extended_prefix);
        out_.put(device_op);
        named_block(path, body);
    }

    /// Names the term that follows.
    Aml& name(std::string_view path) {
        out_.put(name_op);
        out_.put_text(path);
        return *this;
    }

    void byte(u8 value) {
        out_.put(byte_prefix);
        out_.put(value);
    }

    void dword(u32 value) {
        out_.put(dword_prefix);
        out_.put(value);
    }

    /// The compressed EISA ID of "PNP" and four hexadecimal digits (section 6.1.5).
    void pnp_id(u16 product) {
        constexpr u32 vendor = ('P' - '@') << 10 | ('N' - '@') << 5 | ('P' - '@');
        dword(__builtin_bswap32(vendor << 16 | product));
    }

    void package(u8 count, auto body) {
        out_.put(package_op);
        block([&] {
            out_.put(count);
            body();
        });
    }

    void package(std::initializer_list<u8> elements) {
        package(u8(elements.size()), [&] {
            for (u8 element : elements)
                byte(element);
        });
    }

    /// A buffer of the resource descriptors below (section 6.4).
    void resources(auto body) {
        out_.put(buffer_op);
        block([&] {
            out_.put(word_prefix);
            u64 size_field = out_.position();
            out_.put(u16{0});
            body();
            out_.put(end_tag);
            out_.put(u8{0});  // No checksum.
            out_.put_at(size_field, u16(out_.position() - size_field - sizeof(u16)));
        });
    }

    void ports(u16 first, u8 count) {
        constexpr u8 decodes_16_bits = 1, alignment = 1;
        out_.put(port_tag);
        out_.put(decodes_16_bits);
        out_.put(first);  // The lowest base,
        out_.put(first);  // and the highest.
        out_.put(alignment);
        out_.put(count);
    }

    /// Edge-triggered and active high.
    void irq(unsigned number) {
        out_.put(irq_tag);
        out_.put(u16(bit(number)));
    }

    enum class Space : u8 { memory, ports, buses };

    /// What a bridge passes on to its bus (sections 6.4.3.5.1 to 6.4.3.5.3).
    template <typename Word>
    void window(Space space, Word first, Word last) {
        constexpr u8 fixed_ends = 0b1100;
        constexpr u8 writable = 1, isa_and_other_ports = 3;
        const Word fields[] = {0, first, last, 0, Word(last - first + 1)};
        out_.put(sizeof(Word) == 2   ? word_space_tag
                 : sizeof(Word) == 4 ? dword_space_tag
                                     : qword_space_tag);
        out_.put(u16(3 + sizeof(fields)));
        out_.put(space);
        out_.put(fixed_ends);
        out_.put(space == Space::memory  ? writable
                 : space == Space::ports ? isa_and_other_ports
                                         : u8{0});
        out_.put(fields);
    }

private:
    static constexpr u8 name_op = 0x08, byte_prefix = 0x0a, word_prefix = 0x0b, dword_prefix = 0x0c,
                        scope_op = 0x10, buffer_op = 0x11, package_op = 0x12,
                        extended_prefix = 0x5b, device_op = 0x82;
    static constexpr u8 irq_tag = 0x22, port_tag = 0x47, end_tag = 0x79, dword_space_tag = 0x87,
                        word_space_tag = 0x88, qword_space_tag = 0x8a;

    /// The length comes first, and always takes three bytes here so that it can be filled in
    /// afterwards (section 20.2.4). That allows 1 MiB, more than the BIOS area holds.
    void block(auto body) {
        constexpr u8 two_more_bytes = 0x80;
        u64 start = out_.position();
        out_.put(u8{0});
        out_.put(u16{0});
        body();
        u64 length = out_.position() - start;
        out_.put_at(start, u8(two_more_bytes | (length & 0xf)));
        out_.put_at(start + 1, u16(length >> 4));
    }

    void named_block(std::string_view path, auto body) {
        block([&] {
            out_.put_text(path);
            body();
        });
    }

    TableWriter& out_;
};

}  // namespace cairn::vmm
