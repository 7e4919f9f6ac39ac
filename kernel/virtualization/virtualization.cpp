#include "kernel/virtualization/virtualization.hpp"

#include "kernel/iommu/iommus.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/virtualization/svm.hpp"
#include "kernel/virtualization/vmx.hpp"
#include "kernel/x86/features.hpp"

namespace cairn::kernel::virtualization {
namespace {

VcpuFeatures detected;
constinit Pcids pcids;

bool is(Virtualization kind) {
    return detected.virtualization == kind;
}

}  // namespace

void detect() {
    if (features.vmx)
        detected = VmxVcpu::detect();
    else if (features.svm)
        detected = SvmVcpu::detect();
}

bool is_as_detected() {
    if (is(Virtualization::vt_x))
        return VmxVcpu::is_as_detected();
    return !is(Virtualization::amd_v) || SvmVcpu::is_allowed();
}

void start(Cpu& cpu) {
    if (is(Virtualization::vt_x))
        VmxVcpu::start(cpu);
    else if (is(Virtualization::amd_v))
        SvmVcpu::start(cpu);
}

VcpuFeatures vcpu_features() {
    return {detected.virtualization, detected.flags, fpu::components()};
}

AddressFormats address_formats() {
    PageFormat host = PageFormat::user(features.gigabyte_pages ? 2 : 1);
    return {host,
            is(Virtualization::vt_x) ? VmxVcpu::page_format() : host,
            bit(features.physical_bits) / page_size,
            &kernel_space::table(),
            iommu::iommus,
            features.pcid ? &pcids : nullptr};
}

Result<Vcpu*> create_vcpu(const ExecutionContext::Home& home, Semaphore* wakeup) {
    if (!is(Virtualization::vt_x) && !is(Virtualization::amd_v))
        return Error::unsupported;

    Quota& quota = home.domain.quota();
    auto fpu = TRY(Page<fpu::Area>::allocate(quota));
    TRY(home.domain.guest().table().prepare());
    if (is(Virtualization::vt_x)) {
        auto vmcs = TRY(Page<vmcs::Region>::allocate(quota));
        return TRY(quota.create<VmxVcpu>(home, wakeup, std::move(fpu), std::move(vmcs)));
    }
    auto vmcb = TRY(Page<Vmcb>::allocate(quota));
    return TRY(quota.create<SvmVcpu>(home, wakeup, std::move(fpu), std::move(vmcb)));
}

void flush_guest_tlbs(Cpu& cpu) {
    if (is(Virtualization::vt_x))
        VmxVcpu::flush_guest_tlbs();
    else
        cpu.tlb_tags.invalidate_all();
}

}  // namespace cairn::kernel::virtualization
