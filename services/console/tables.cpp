#include "services/console/tables.hpp"

#include "lib/pci_name.hpp"

namespace cairn::console {
namespace {

using std::string_view;

constexpr string_view state_names[] = {"running", "stopping", "waiting", "stopped",
                                       "off",     "crashed",  "refused"};
static_assert(std::size(state_names) == size_t(RunState::refused) + 1);

constexpr string_view exit_names[] = {
    "startup",     "recall",       "deadline",     "interrupt_window", "port",
    "memory",      "cpuid",        "read_msr",     "write_msr",        "halt",
    "hypercall",   "instruction",  "debug",        "breakpoint",       "pause",
    "task_switch", "triple_fault", "invalid_state"};
static_assert(std::size(exit_names) == size_t(Exit::invalid_state) + 1);

string_view kind_of(const Table::Row& row) {
    return row.has_vmm ? "guest" : row.is_guest ? "component" : "service";
}

string_view state_of(const Table::Row& row) {
    return state_names[size_t(row.status.state)];
}

Text<5 * max_vcpus> host_cpus(const ComponentStatus& status) {
    Text<5 * max_vcpus> list;
    for (u16 cpu : std::span(status.host_cpu, status.cpu_count))
        list.append("{}{}", list.view().empty() ? "" : ",", cpu);
    return list;
}

AnswerText json_row(const Table::Row& row, bool has_usage) {
    const ComponentStatus& status = row.status;
    AnswerText text("{}\"name\":\"{}\",\"kind\":\"{}\",\"state\":\"{}\",\"cpus\":{},"
                    "\"host_cpus\":[{}],\"memory\":{},\"starts\":{},\"crashes\":{}",
                    '{', row.name, kind_of(row), state_of(row), status.cpu_count, host_cpus(status),
                    status.memory, status.starts, status.crashes);
    if (has_usage) {
        const ComponentStatus::Usage& usage = status.usage;
        text.append(",\"uptime_us\":{},\"cpu_us\":{},\"own_memory\":{},\"kernel_memory\":{},"
                    "\"exits\":{}",
                    usage.uptime_us, usage.cpu_us, usage.own_memory, usage.kernel_memory, '{');
        for (size_t reason = 0; row.has_vmm && reason < std::size(exit_names); ++reason)
            text.append("{}\"{}\":{}", reason ? "," : "", exit_names[reason], usage.exits[reason]);
        text.append("}");
        if (row.component == ConsoleStart::root)
            text.append(",\"free_memory\":{},\"free_kernel_memory\":{}", row.summary.free_memory,
                        row.summary.free_kernel_memory);
    }
    text.append("}{}", row.is_last ? "" : ",");
    return text;
}

AnswerText padded(string_view text, size_t width) {
    AnswerText line("{}", text);
    while (line.view().size() < width)
        line.append(" ");
    return line;
}

Text<32> seconds(u64 microseconds) {
    return Text<32>("{:7}.{:03} s", microseconds / 1'000'000, microseconds / 1000 % 1000);
}

void append_usage(AnswerText& text, const ComponentStatus::Usage& usage) {
    text.append("{} {} {:6} KiB {:5} KiB ", seconds(usage.uptime_us), seconds(usage.cpu_us),
                usage.own_memory / KiB, usage.kernel_memory / KiB);
    for (size_t reason = 0; reason < std::size(exit_names); ++reason) {
        if (usage.exits[reason])
            text.append(" {}={}", exit_names[reason], usage.exits[reason]);
    }
}

Text<128> json_or_null(string_view text) {
    return text.empty() ? Text<128>("null") : Text<128>("\"{}\"", text);
}

AnswerText device_row(const DeviceStatus& device, string_view owner, bool is_alone,
                      const Table& table) {
    Text<9> id("{:04x}:{:04x}", device.vendor_id, device.device_id);
    auto group =
        device.group ? Text<5>("{}", device.group) : Text<5>("{}", table.is_json ? "null" : "-");
    bool is_assignable = device.obstacle == Obstacle::none;
    if (table.is_json)
        return AnswerText("{}\"address\":\"{}\",\"id\":\"{}\",\"class\":\"{:06x}\",\"group\":{},"
                          "\"owner\":{},\"assignable\":{},\"reason\":{}{}",
                          '{', pci_name(device.device), id, device.class_code, group,
                          json_or_null(owner), is_assignable ? "true" : "false",
                          json_or_null(describe(device.obstacle)), '}');
    return AnswerText("{}{}  {:06x}  {}{}{}{}", padded(pci_name(device.device), 14), id,
                      device.class_code, padded(group, 7),
                      padded(owner.empty() ? "-" : owner, table.name_width + 2),
                      !is_assignable ? "no: "
                      : is_alone     ? "yes"
                                     : "with its group",
                      device.obstacle);
}

}  // namespace

AnswerText Table::head() const {
    if (is_json)
        return AnswerText("[");
    AnswerText text = padded("NAME", name_width + 2);
    text.append("KIND       STATE         MEMORY {}",
                has_usage ? "       UPTIME      CPU TIME        OWN    KERNEL  EXITS"
                          : " STARTS CRASHES  HOST CPUS");
    return text;
}

AnswerText Table::row(const Row& row) const {
    if (is_json)
        return json_row(row, has_usage);
    AnswerText text = padded(row.name, name_width + 2);
    text.append("{}{}{:7} MiB ", padded(kind_of(row), 11), padded(state_of(row), 9),
                row.status.memory / MiB);
    if (has_usage)
        append_usage(text, row.status.usage);
    else
        text.append("{:7} {:7}  {}", row.status.starts, row.status.crashes, host_cpus(row.status));
    return AnswerText("{}", text.view().substr(0, text.view().find_last_not_of(' ') + 1));
}

AnswerText Table::foot(const SystemStatus::Summary& summary) const {
    if (is_json)
        return AnswerText("]");
    if (!has_usage)
        return {};
    return AnswerText("free: {} KiB of memory, {} KiB of kernel memory", summary.free_memory / KiB,
                      summary.free_kernel_memory / KiB);
}

std::optional<AnswerText> device_line(const Context& context, u64 position, const Table& table) {
    u64 count = context.status.device_count;
    std::span devices(context.status.devices, std::min(count, max_listed_devices));
    if (position == 0)
        return table.is_json ? AnswerText("[")
                             : AnswerText("ADDRESS       ID         CLASS   GROUP  {}ASSIGNABLE",
                                          padded("OWNER", table.name_width + 2));
    if (position == devices.size() + 1 && table.is_json)
        return AnswerText("]");
    if (position == devices.size() + 1 && count > devices.size())
        return AnswerText("and {} more", count - devices.size());
    if (position > devices.size())
        return std::nullopt;

    const DeviceStatus& device = devices[position - 1];
    AnswerText text =
        device_row(device, device.owner ? context.name_of(device.owner) : "",
                   std::ranges::count(devices, device.group, &DeviceStatus::group) == 1, table);
    if (table.is_json && position < devices.size())
        text.append(",");
    return text;
}

}  // namespace cairn::console
