#include "root/device_keys.hpp"

namespace cairn::root {
namespace {

using std::string_view;
using Function = Module::Function;

/// If `text` has the form of `pattern`, the digits that it has for the x's, as one number.
std::optional<u64> scan(string_view pattern, string_view text) {
    if (text.size() != pattern.size())
        return std::nullopt;
    u64 digits = 0;
    for (size_t index = 0; index < text.size(); ++index) {
        auto digit = digit_value(text[index], 16);
        if (pattern[index] == 'x' ? !digit : text[index] != pattern[index])
            return std::nullopt;
        if (pattern[index] == 'x')
            digits = digits << 4 | *digit;
    }
    return digits;
}

std::optional<Device> parse_address(string_view text) {
    auto digits = scan(text.size() > 7 ? "xxxx:xx:xx.x" : "xx:xx.x", text);
    if (!digits || bits(*digits, 11, 4) > 31 || bits(*digits, 3, 0) > 7)
        return std::nullopt;
    return Device(*digits >> 12 << 8 | bits(*digits, 11, 4) << 3 | bits(*digits, 3, 0));
}

Result<Function, Problem> parse_function(string_view key, string_view text) {
    // No vendor has 0 or all ones, which is what an empty slot reads as.
    if (u64 id = scan("xxxx:xxxx", text).value_or(0); id >> 16 != 0 && id >> 16 != 0xffff)
        return Function{std::nullopt, u32(id)};
    if (key == "id")
        return bad_value(key, text, "is no PCI ID; write vendor and device, as in 8086:10fb");
    if (auto address = parse_address(text))
        return Function{address};
    return bad_value(key, text,
                     "names no device; write its address, as in \"03:00.0\", or its vendor and "
                     "device, as in \"8086:10fb\"; lspci -nn shows both");
}

bool names(const Module& module, const Function& function) {
    return std::ranges::count(std::span(module.functions, module.function_count), function) ||
           (function.id && std::ranges::count(module.pci_ids, function.id));
}

Checked add_function(Module& module, string_view key, const Function& function) {
    if (names(module, function))
        return problem(key, "{} names {} twice; remove one{}", key, function.text(),
                       function.address ? "" : ", or tell two such devices apart by address");
    if (module.role == Role::driver && !function.address) {
        u32* vacant = std::ranges::find(module.pci_ids, 0U);
        if (vacant == std::end(module.pci_ids))
            return problem(key, "there are too many IDs; use at most {}",
                           std::size(module.pci_ids));
        *vacant = function.id;
        return {};
    }
    if (module.function_count == max_guest_functions)
        return problem(key, "there are too many devices; use at most {}", max_guest_functions);
    module.functions[module.function_count++] = function;
    return {};
}

/// A native driver's IDs are those that it could take, so a VM may well name one of them.
Checked check_is_free(std::span<const Module> earlier, const Module& module,
                      const Function& function) {
    for (const Module& other : earlier) {
        if (!other.problem && names(other, function) &&
            (function.address || (other.is_vm() && module.is_vm())))
            return problem("pci", "{} is already given to {} \"{}\"; {}", function.text(),
                           other.role == Role::guest ? "guest" : "driver", other.name,
                           function.address ? "a device has one owner, so remove one of the two"
                                            : "if there are two such devices, write their "
                                              "addresses");
    }
    return {};
}

}  // namespace

Checked read_functions(Module& module, string_view key, string_view value) {
    for (auto count = std::ranges::count(value, ',') + 1; count > 0; --count) {
        Function function = TRY(parse_function(key, take_field(value, ',')));
        TRY(add_function(module, key, function));
    }
    return {};
}

Checked read_class(Module& module, string_view key, string_view value) {
    module.class_code = parse_number(value).value_or(0);
    if (module.class_code == 0 || module.class_code > 0xff'ffff)
        return bad_value(key, value, "is no PCI class; write its three bytes, as in 0x010802");
    return {};
}

Checked read_serves(Module& module, string_view key, string_view value) {
    if (value != "block" && value != "net")
        return bad_value(key, value, "is no protocol; write \"block\" for disks, or \"net\"");
    module.serves = value == "block" ? Protocol::block : Protocol::net;
    return {};
}

Checked check_driver_keys(const Module& driver) {
    if ((driver.class_code != 0) == (driver.pci_ids[0] != 0 || driver.function_count != 0))
        return problem("class", "it needs either class=, or its devices in id= or pci=; give one "
                                "of the two");
    if (driver.is_driver_vm() && driver.serves == Protocol::none)
        return problem("serves", "serves is missing; add serves=block or serves=net");
    return {};
}

Checked check_functions(std::span<const Module> modules, size_t index) {
    const Module& module = modules[index];
    for (const Function& function : std::span(module.functions, module.function_count))
        TRY(check_is_free(modules.first(index), module, function));
    for (u32 id : module.pci_ids) {
        if (id != 0)
            TRY(check_is_free(modules.first(index), module, {std::nullopt, id}));
    }
    return {};
}

/// Any driver may turn out to have the partition, since its disk is found only at run time.
Checked check_direct_disks(std::span<const Module> modules, const Module& guest) {
    auto vm = std::ranges::find_if(modules, [](const Module& module) {
        return module.is_driver_vm() && module.serves == Protocol::block && !module.problem;
    });
    for (size_t number = 0; vm != modules.end() && number < guest.disk_count; ++number) {
        if (guest.disks[number].is_direct)
            return problem(Text<16>("disk{}.dma", number),
                           "with dma \"direct\", the driver VM \"{}\" could reach all of its "
                           "memory through disk {}; write \"bounce\"",
                           vm->name, number);
    }
    return {};
}

}  // namespace cairn::root
