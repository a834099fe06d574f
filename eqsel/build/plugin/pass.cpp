// The pass plugin. It holds no optimizer: after LLVM's last pass it hands functions to eqsel, and
// takes back those that changed. Its settings lie beside it: see eqsel/build/settings.py.

#include "excerpt.h"
#include "worker.h"

#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MD5.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"
#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

#include <dlfcn.h>

namespace eqsel {
namespace {

constexpr size_t LongestExcerpt = size_t(256) << 20;
constexpr unsigned LongestBarrier = 64; // instructions; eqsel looks into no longer callee
constexpr StringRef Nul("\0", 1);

struct Settings {
  std::string Folder;
  StringMap<std::string> Values;
  std::vector<std::string> Command; // of the worker

  Settings() {
    Dl_info Library;
    dladdr(&LongestExcerpt, &Library);
    Folder = sys::path::parent_path(Library.dli_fname).str();
    const std::string Fields = contentOf(Folder + "/plugin-settings");
    for (const StringRef Field : split(Fields, Nul)) {
      const auto [Name, Value] = Field.split('=');
      if (Name == "worker")
        Command.push_back(Value.str());
      else
        Values[Name] = Value.str();
    }
  }

  std::string operator[](StringRef Name) const { return Values.lookup(Name); }
  bool has(StringRef Name) const { return !Values.lookup(Name).empty(); }
};

/// A file of sorted hashes of functions' names.
class NameSet {
public:
  explicit NameSet(const Twine &Path) {
    if (auto Read = MemoryBuffer::getFile(Path, false, false))
      File = std::move(*Read);
  }

  bool contains(StringRef Name) const {
    if (!File)
      return false;
    const auto *First = reinterpret_cast<const support::ulittle64_t *>(File->getBufferStart());
    return std::binary_search(First, First + (File->getBufferSize() / 8), MD5Hash(Name));
  }

private:
  std::unique_ptr<MemoryBuffer> File;
};

/// As `profile_name` in eqsel/profile/identity.py.
std::string profileName(const Function &F) {
  std::string Printed, Name, File;
  raw_string_ostream Symbol(Printed), Source(File);
  F.printAsOperand(Symbol, false);
  for (StringRef Rest = StringRef(Printed).drop_front(); !Rest.empty();) {
    const auto [Before, After] = Rest.split(".llvm.");
    Name += Before;
    Rest = After.ltrim("0123456789");
  }
  if (!F.hasLocalLinkage() && Name.size() + 1 == Printed.size())
    return Name;
  const StringRef Path = F.getParent()->getSourceFileName();
  printEscapedString(Path.substr(Path.find_last_of("/\\") + 1), Source);
  return File + ":" + Name;
}

/// Whether it is a short function that may hide a value from the optimizer, for one of `Callers`.
bool isBarrierOf(const SmallPtrSetImpl<const Function *> &Callers, const Function &F) {
  const auto Hides = [](const Instruction &I) {
    const auto *Call = dyn_cast<CallBase>(&I);
    return I.isVolatile() || (Call && Call->isInlineAsm());
  };
  const auto IsCaller = [&](const User *U) {
    return isa<CallBase>(U) && Callers.contains(cast<CallBase>(U)->getFunction());
  };
  return F.getInstructionCount() <= LongestBarrier && any_of(instructions(F), Hides) &&
         any_of(F.users(), IsCaller);
}

/// For a key that other checkouts share. A path changes no optimized code, and the metadata that
/// holds it is never taken from an answer.
std::string withoutPaths(StringRef Text) {
  std::string Kept;
  for (StringRef Line : split(Text, '\n')) {
    const auto [Name, Value] = Line.split(" = ");
    if (Name == "source_filename")
      Line = Value.substr(Value.rfind('/') + 1).ltrim('"');
    else if (Name.starts_with("!") && Value.starts_with("!DIFile("))
      Line = Name;
    Kept.append(Line.begin(), Line.end()).push_back('\n');
  }
  return Kept;
}

/// Past the compiler's diagnostics, so that -Werror cannot fail a build for it.
void print(const Twine &Text) {
  const std::string Whole = Text.str(); // one write, since ThinLTO has many threads
  [[maybe_unused]] const auto Written = write(STDERR_FILENO, Whole.data(), Whole.size());
}

class Run {
public:
  Run(Module &M, ModuleAnalysisManager &Analyses, unsigned Level)
      : M(M), Analyses(Analyses), Level(Level) {}

  /// Returns whether the module changed.
  bool operator()() {
    if (Regex(Set["configure-probes"]).match(M.getSourceFileName()) ||
        all_of(M, [](Function &F) { return F.isDeclarationForLinker(); }))
      return false;
    const Triple Target(M.getTargetTriple());
    if (Set.Command.empty())
      passOver("warning", "there are no settings in " + Set.Folder);
    else if (!Level && Set.has("uses-profile"))
      passOver("note", "profiles are recorded and used only at -O1 or higher");
    else if (Level && (Target.isNVPTX() || Target.isAMDGPU() || Target.isSPIRV()))
      passOver("note", "it is code for a device");
    else if (Error E = Level ? optimize() : Error::success())
      passOver("warning", toString(std::move(E)));
    return IsChanged;
  }

private:
  Module &M;
  ModuleAnalysisManager &Analyses;
  unsigned Level;
  Settings Set;
  bool IsChanged = false;

  void passOver(StringRef Severity, const Twine &Cause) {
    const std::string Text =
        ("not optimized by eqsel: " + M.getModuleIdentifier() + ": " + Cause).str();
    if (Set.has("strict"))
      M.getContext().emitError(Text);
    else
      print("eqsel: " + Severity + ": " + Text + "\n");
  }

  /// The functions to send. `Cold` lists those of them that go along only to be looked at.
  std::vector<Function *> choose(std::string &Cold) {
    const NameSet HotNames(Set.Folder + "/hot"), ColdNames(Set.Folder + "/cold");
    SmallPtrSet<const Function *, 16> Open;
    bool SendsAll = Set.has("sends-all");
    for (const Function &F : M) {
      const std::string Name = F.isDeclaration() ? "" : profileName(F);
      if (F.isDeclaration() || ColdNames.contains(Name))
        continue;
      Open.insert(&F);
      // Where the profile lacks a function, the others may well be stale.
      SendsAll |= !HotNames.contains(Name);
    }
    std::vector<Function *> Chosen;
    for (Function &F : M) {
      if (F.isDeclaration() || !(SendsAll || Open.contains(&F) || isBarrierOf(Open, F)))
        continue;
      if (!Open.contains(&F))
        Cold += utostr(Chosen.size()) + " ";
      Chosen.push_back(&F);
    }
    return Chosen;
  }

  Error optimize() {
    std::string Cold;
    const std::vector<Function *> Functions = choose(Cold);
    if (Functions.empty())
      return Error::success();
    Excerpt Sent(M, Functions);
    const std::string Text = Sent.text();
    if (Text.size() > LongestExcerpt)
      return failure("its functions take over 256 MiB as text");
    const std::string Key = digestOf(
        {Set.Folder, utostr(Level), Cold, Set.has("instruments") ? Text : withoutPaths(Text)});
    std::string Answer = stored(Key);
    if (Answer.empty())
      if (Error E = ask(Key, Cold, Text).moveInto(Answer))
        return E;

    SmallVector<StringRef> Fields;
    StringRef(Answer).split(Fields, Nul, 4);
    if (Fields.size() != 5)
      return failure("its worker's answer is cut short");
    const StringRef Remarks = Fields[0], Refusal = Fields[1], Failure = Fields[2],
                    NewText = Fields[4];
    if (!Failure.empty())
      return failure(Failure);
    print(Remarks);
    if (!Refusal.empty())
      M.getContext().emitError(Refusal);
    SmallVector<unsigned> Changed;
    for (const StringRef Word : split(Fields[3], ' '))
      if (unsigned Index = 0; to_integer(Word, Index))
        Changed.push_back(Index);
    if (Changed.empty())
      return Error::success();
    Analyses.invalidate(M, PreservedAnalyses::none());
    IsChanged = true;
    return Sent.apply(NewText, Changed);
  }

  /// An earlier answer, as `_Folder` in eqsel/batch/cache.py writes it. This spares starting
  /// Python.
  std::string stored(const std::string &Key) const {
    if (!Set.has("answers"))
      return "";
    const std::string Path = Set["answers"] + "/" + Key.substr(0, 2) + "/" + Key.substr(2);
    std::string Entry = contentOf(Path);
    if (Entry.size() < 4 ||
        support::endian::read32le(Entry.data()) !=
            crc32(crc32(arrayRefFromStringRef(Key)), arrayRefFromStringRef(Entry).drop_front(4)))
      return "";
    utimensat(AT_FDCWD, Path.c_str(), nullptr, 0);
    return Entry.erase(0, 4);
  }

  Expected<std::string> ask(const std::string &Key, StringRef Cold, StringRef Text) const {
    Worker Python;
    if (Error E = Python.reach(Set.Folder, Set.Command))
      return E;
    SmallString<256> Here;
    std::ignore = sys::fs::current_path(Here);
    unsigned Seconds = 0;
    to_integer(Set["patience"], Seconds);
    return Python.ask(join_items(Nul, Key, utostr(Level), Cold, itostr(getpid()), Here.str(),
                                 M.getModuleIdentifier(), M.getSourceFileName(), Text),
                      Seconds);
  }
};

struct Callback : PassInfoMixin<Callback> {
  std::function<bool(Module &, ModuleAnalysisManager &)> Changes;

  explicit Callback(decltype(Changes) Changes) : Changes(std::move(Changes)) {}
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &Analyses) const {
    return Changes(M, Analyses) ? PreservedAnalyses::none() : PreservedAnalyses::all();
  }
  static StringRef name() { return "eqsel"; }
  static bool isRequired() { return true; }
};

void addPass(ModulePassManager &Passes, OptimizationLevel Level) {
  Passes.addPass(Callback([Level](Module &M, ModuleAnalysisManager &Analyses) {
    return Run(M, Analyses, Level.getSpeedupLevel())();
  }));
}

// Sanitizers and others add passes after the last extension point, so a pass there only takes note
// of the module. The work follows the pipeline's last transform, as debugify's does. No pipeline
// that prepares a module for LTO has that transform, so eqsel then waits for the link.
void registerCallbacks(PassBuilder &Builder) {
  auto Pending = std::make_shared<std::optional<Run>>();
  Builder.registerOptimizerLastEPCallback(
      [Pending](ModulePassManager &Passes, OptimizationLevel Level, auto...) {
        if (Level == OptimizationLevel::O0) {
          addPass(Passes, Level);
          return;
        }
        Passes.addPass(Callback([Pending, Level](Module &M, ModuleAnalysisManager &Analyses) {
          Pending->emplace(M, Analyses, Level.getSpeedupLevel());
          return false;
        }));
      });
  Builder.getPassInstrumentationCallbacks()->registerAfterPassCallback(
      [Pending](StringRef Pass, const Any &, const PreservedAnalyses &) {
        if (std::optional<Run> &Next = *Pending; Next && Pass == "RelLookupTableConverterPass") {
          (*Next)();
          Next.reset();
        }
      });
  Builder.registerFullLinkTimeOptimizationLastEPCallback(addPass);
}

} // namespace
} // namespace eqsel

extern "C" llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "eqsel", "1", eqsel::registerCallbacks};
}
