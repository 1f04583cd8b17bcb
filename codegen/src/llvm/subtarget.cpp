// LLVM's tables of CPUs and their features, which its C interface leaves out.

#include <memory>
#include <string>

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/TargetParser/AArch64TargetParser.h"

// Reports the name of each CPU of `triple` or, unless `cpu` is empty, of each feature that this one has.
extern "C" void daphne_list_subtarget(const char *triple, const char *cpu, const char *features,
                                      void (*report)(void *, const char *), void *list) {
    std::string error;
    const llvm::Triple parsed(triple);
    const llvm::Target *target = llvm::TargetRegistry::lookupTarget(parsed, error);
    if (!target) return;
    const std::unique_ptr<llvm::MCSubtargetInfo> info(target->createMCSubtargetInfo(parsed, cpu, features));
    if (*cpu) {
        for (const auto &feature : info->getEnabledProcessorFeatures()) report(list, feature.Key);
    } else {
        for (const auto &cpu : info->getAllProcessorDescriptions()) report(list, cpu.Key);
        if (!parsed.isAArch64()) return;
        for (const auto &alias : llvm::AArch64::CpuAliases) report(list, alias.AltName.str().c_str());
    }
}
