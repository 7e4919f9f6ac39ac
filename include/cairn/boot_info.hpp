// What the kernel hands to root, which is the first Multiboot2 module: a static ELF executable.
//
// Root starts on CPU 0 at its ELF entry point, as a ThreadEntry with no stack, at the highest
// priority and with event base 0. It holds every port, and in its physical space every page that
// is not `reserved`. Its own image and the pages named here cannot be delegated.
#pragma once

#include <cairn/abi.hpp>

namespace cairn {

inline constexpr u64 root_image_limit = 0x4000'0000;  ///< Root's ELF segments lie below this.
inline constexpr u64 root_message_address = root_image_limit;
inline constexpr u64 boot_info_address = root_message_address + 2 * page_size;

inline constexpr Selector root_domain = 32;  ///< With every right of a PD.
inline constexpr Selector root_thread = 33;
inline constexpr Selector root_sc = 34;

enum class Virtualization : u32 {
    absent,            ///< The CPU has neither VT-x nor AMD-V.
    disabled,          ///< The firmware has locked it off.
    no_nested_paging,  ///< No NPT, or no EPT with unrestricted guests.
    amd_v,
    vt_x,
};

/// What a VMM must know about the vCPUs of this machine.
struct VcpuFeatures {
    Virtualization virtualization;
    u32 flags;
    u64 xcr0;  ///< The XSAVE components that a guest may enable; 0 without XSAVE.

    static constexpr u32 tells_length = 1 << 0;  ///< Otherwise only port exits carry a length.
    static constexpr u32 rdtscp = 1 << 1;
    static constexpr u32 invpcid = 1 << 2;
};

/// What the kernel does about speculative execution, and the flaws that it leaves open.
struct Speculation {
    enum class Measure : u8 { not_offered, not_needed, on };

    u32 microcode;  ///< The boot CPU's revision.
    Measure ibpb, ibrs, verw, l1d_flush;
    bool fixes_zenbleed, may_have_meltdown, may_have_multihit;
    u8 reserved[5];
};

enum class Iommu : u32 { absent, vt_d, amd_vi };

struct PhysicalRange {
    u64 base;
    u64 size;
};

/// The console's 16550.
struct UartInfo {
    u64 address;         ///< Of a port, or of memory beyond the ports' range. 0 if there is none.
    u32 baud, clock_hz;  ///< Unless both are known, the speed stays as the firmware has set it.
    u8 stride, width;    ///< In bytes: from one register to the next, and of an access.
    u8 irq;              ///< An ISA interrupt, or 0 if it must be polled.

    constexpr bool is_in_memory() const { return address > 0xfff8; }
    constexpr u64 size() const { return 8 * stride; }
};

inline constexpr UartInfo com1{0x3f8, 115'200, 1'843'200, 1, 1, 4};

/// VGA's text mode, or a linear framebuffer whose glyphs are 8 pixels wide before scaling.
struct ScreenInfo {
    static constexpr u16 max_columns = 320, max_rows = 96, glyph_height = 16, max_scale = 4;

    struct Field {
        u8 position, size;
    };

    u64 address;  ///< 0 if there is none.
    u32 pitch;
    u16 columns, rows;
    u8 pixel_size, scale;  ///< Both are 0 for text.
    Field colours[3];      ///< Red, green and blue.

    bool is_text() const { return pixel_size == 0; }
    u64 row_size() const { return u64{pitch} * (is_text() ? 1 : glyph_height * scale); }
    u64 size() const { return rows * row_size(); }
};

struct ConsoleInfo {
    UartInfo uart;
    ScreenInfo screen;
    char log[2048];  ///< The start of what the kernel has written, and a zero.
};

struct BootInfo {
    u64 tsc_hz;
    VcpuFeatures vcpu;
    Speculation speculation;
    u64 multiboot_address;  ///< A read-only copy of the boot loader's information, in root's space.
    u32 cpu_count;
    u32 reserved_count;
    Iommu iommu;
    u32 remaps_interrupts;
    PhysicalRange reserved[72];  ///< The kernel's image, pool, interrupt controllers and IOMMUs.
    u32 apic_id[max_cpus];
    PhysicalRange dma_regions[64];  ///< What the firmware has reserved for devices (RMRR, IVMD).
    ConsoleInfo console;
};
static_assert(sizeof(BootInfo) == 8432);

}  // namespace cairn
