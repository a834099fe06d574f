// Some of a module's functions as text, and the way back for new bodies.
//
// Only a changed function's blocks are replaced. All else stays the compiler's own objects, with
// their use-list orders, so it compiles to the same bytes.

#pragma once

#include "llvm/AsmParser/LLParser.h"
#include "llvm/AsmParser/SlotMapping.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ModuleSlotTracker.h"
#include "llvm/IR/TypeFinder.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

namespace eqsel {
using namespace llvm;

inline Error failure(const Twine &Cause) {
  return createStringError(inconvertibleErrorCode(), Cause);
}

/// Parsing makes a twin of each identified struct. This leads back to the original.
struct OriginalTypes final : ValueMapTypeRemapper {
  DenseMap<Type *, Type *> Known;

  Type *remapType(Type *T) override {
    if (Type *Found = Known.lookup(T))
      return Found;
    SmallVector<Type *> Parts;
    for (Type *Part : T->subtypes())
      Parts.push_back(remapType(Part));
    Type *Mapped = T;
    if (auto *S = dyn_cast<StructType>(T); S && S->isLiteral())
      Mapped = StructType::get(T->getContext(), Parts, S->isPacked());
    else if (auto *A = dyn_cast<ArrayType>(T))
      Mapped = ArrayType::get(Parts[0], A->getNumElements());
    else if (auto *F = dyn_cast<FunctionType>(T))
      Mapped = FunctionType::get(Parts[0], ArrayRef(Parts).drop_front(), F->isVarArg());
    return Known[T] = Mapped;
  }
};

class Excerpt final : ValueMaterializer {
public:
  /// `Functions` are definitions of `M`, in its order.
  Excerpt(Module &M, ArrayRef<Function *> Functions)
      : M(M), Functions(Functions), Copy("", M.getContext()) {
    Copy.setSourceFileName(M.getSourceFileName());
    Copy.setDataLayout(M.getDataLayout());
    Copy.setTargetTriple(M.getTargetTriple());
    useDebugFormatOfOriginal(Copy);
    for (Function *F : Functions)
      copyDefinition(*F);
    pruneDebugInfo();
    ValueMapper Mapper(ToCopy, RF_IgnoreMissingLocals, nullptr, this);
    for (Function *F : Functions)
      Mapper.remapFunction(*cast<Function>(ToCopy[F]));
    if (NamedMDNode *Flags = M.getModuleFlagsMetadata())
      for (MDNode *Flag : Flags->operands())
        if (cast<MDString>(Flag->getOperand(1))->getString() != "CG Profile")
          Copy.getOrInsertModuleFlagsMetadata()->addOperand(Mapper.mapMDNode(*Flag));
    listLabels(Mapper);
  }

  std::string text() const {
    std::string Text;
    raw_string_ostream(Text) << Copy;
    return Text;
  }

  /// `Answer` is `text()` with other bodies for the functions at `Changed`, and perhaps with more
  /// globals, attribute groups and metadata. After an error the module is as it was.
  Error apply(StringRef Answer, ArrayRef<unsigned> Changed) {
    Module New("", M.getContext());
    SlotMapping Slots;
    if (Error E = parse(Answer, New, Slots))
      return E;
    ValueToValueMapTy Back;
    OriginalTypes Types;
    SmallVector<GlobalValue *> Added;
    if (Error E = matchGlobals(New, Back, Added))
      return E;
    if (Error E = matchMetadata(Slots, Back))
      return E;
    matchTypes(Slots, Types);

    DenseMap<Value *, Function *> Bodies;
    for (Function &F : New)
      Bodies[Back.lookup(&F)] = &F;
    for (unsigned Index : Changed)
      if (Index >= Functions.size() || Bodies[Functions[Index]]->empty())
        return failure("the answer lacks a function");

    SmallVector<std::pair<BlockAddress *, BasicBlock *>> Heirs;
    for (auto [Index, Label] : enumerate(Labels)) {
      auto *Twin =
          cast<BlockAddress>(New.getNamedGlobal(LabelsName)->getInitializer()->getOperand(Index));
      Back[Twin] = Label;
      Heirs.emplace_back(Label, Twin->getBasicBlock());
    }
    for (GlobalValue *G : Added)
      if (auto *F = dyn_cast<Function>(G))
        Back[F] = Function::Create(cast<FunctionType>(Types.remapType(F->getFunctionType())),
                                   F->getLinkage(), F->getAddressSpace(), F->getName(), &M);
    ValueMapper Mapper(Back, RF_IgnoreMissingLocals | RF_ReuseAndMutateDistinctMDs, &Types);
    for (unsigned Index : Changed)
      Mapper.remapFunction(*Bodies[Functions[Index]]);
    for (GlobalValue *G : Added)
      adopt(*G, Mapper);
    for (unsigned Index : Changed)
      replaceBody(*Functions[Index], *Bodies[Functions[Index]], Heirs);
    addCallbacks(New, "llvm.global_ctors", Mapper, appendToGlobalCtors);
    addCallbacks(New, "llvm.global_dtors", Mapper, appendToGlobalDtors);
    return Error::success();
  }

private:
  static constexpr const char *LabelsName = "eqsel.labels";
  static constexpr unsigned LongestConstant = 1024; // bytes; nothing looks into a longer one

  Module &M;
  ArrayRef<Function *> Functions;
  Module Copy;
  ValueToValueMapTy ToCopy;
  DenseMap<const GlobalValue *, GlobalValue *> Originals;
  SmallVector<BlockAddress *> Labels;

  void useDebugFormatOfOriginal([[maybe_unused]] Module &Other) const {
#if LLVM_VERSION_MAJOR == 19 || LLVM_VERSION_MAJOR == 20
    Other.setIsNewDbgInfoFormat(M.IsNewDbgInfoFormat);
#endif
  }

  Function *copyHeader(Function &F) {
    Function *Twin = Function::Create(F.getFunctionType(), F.getLinkage(), F.getAddressSpace(),
                                      F.getName(), &Copy);
    Twin->copyAttributesFrom(&F);
    Originals[Twin] = &F;
    return Twin;
  }

  void copyDefinition(Function &F) {
    Function *Twin = copyHeader(F);
    ToCopy[&F] = Twin;
    Twin->copyMetadata(&F, 0);
    for (auto [Old, New] : zip(F.args(), Twin->args())) {
      New.setName(Old.getName());
      ToCopy[&Old] = &New;
    }
    for (BasicBlock &Block : F) {
      ToCopy[&Block] = CloneBasicBlock(&Block, ToCopy, "", Twin);
      if (BlockAddress *Label = BlockAddress::lookup(&Block))
        Labels.push_back(Label);
    }
  }

  /// A stand-in for a global that the functions use. It promises no more than the real one does.
  Value *materialize(Value *V) override {
    if (auto *F = dyn_cast<Function>(V)) {
      Function *Twin = copyHeader(*F);
      if (!F->isDeclaration()) {
        Twin->deleteBody();
        Twin->addFnAttr(Attribute::NoBuiltin); // or it could be taken for the C library's
      }
      return Twin;
    }
    auto *G = dyn_cast<GlobalValue>(V);
    if (!G)
      return nullptr;
    GlobalValue *Twin = nullptr;
    if (auto *Variable = dyn_cast<GlobalVariable>(G)) {
      Twin = copyVariable(*Variable);
    } else { // an alias or an ifunc, which may be the address of anything
      Constant *Unknown = ConstantExpr::getIntToPtr(
          ConstantInt::get(Type::getInt64Ty(M.getContext()), 1), G->getType());
      Twin = GlobalAlias::create(G->getValueType(), G->getAddressSpace(),
                                 GlobalValue::WeakAnyLinkage, G->getName(), Unknown, &Copy);
      Twin->setDSOLocal(G->isDSOLocal());
      Twin->setThreadLocalMode(G->getThreadLocalMode());
    }
    Originals[Twin] = G;
    return Twin;
  }

  GlobalVariable *copyVariable(GlobalVariable &G) {
    auto *Twin =
        new GlobalVariable(Copy, G.getValueType(), G.isConstant(), G.getLinkage(), nullptr,
                           G.getName(), nullptr, G.getThreadLocalMode(), G.getAddressSpace());
    Twin->copyAttributesFrom(&G);
    if (!G.hasInitializer())
      return Twin;
    Constant *Value = G.getInitializer();
    if (!G.isConstant() || M.getDataLayout().getTypeAllocSize(G.getValueType()) > LongestConstant ||
        !Value->isManifestConstant()) {
      Value = Constant::getNullValue(G.getValueType());
      Twin->setExternallyInitialized(G.isConstant() || G.isExternallyInitialized());
    }
    Twin->setInitializer(Value);
    return Twin;
  }

  /// Units and composite types lead to all the rest of the module's debug info.
  void pruneDebugInfo() {
    DebugInfoFinder Finder;
    for (Function *F : Functions) {
      if (DISubprogram *Program = F->getSubprogram())
        Finder.processSubprogram(Program);
      for (Instruction &I : instructions(*F))
        Finder.processInstruction(M, I);
    }
    for (DICompileUnit *Unit : Finder.compile_units()) {
      DICompileUnit *Bare = MDNode::replaceWithDistinct(Unit->clone());
      Bare->replaceEnumTypes(nullptr);
      Bare->replaceRetainedTypes(nullptr);
      Bare->replaceGlobalVariables(nullptr);
      Bare->replaceImportedEntities(nullptr);
      Bare->replaceMacros(nullptr);
      ToCopy.MD()[Unit].reset(Bare);
      Copy.getOrInsertNamedMetadata("llvm.dbg.cu")->addOperand(Bare);
    }
    for (DIType *T : Finder.types())
      if (isa<DICompositeType>(T))
        ToCopy.MD()[T].reset(
            DIBasicType::getDistinct(M.getContext(), dwarf::DW_TAG_unspecified_type, StringRef()));
  }

  /// It shows eqsel which blocks must stay, wherever their addresses are used.
  void listLabels(ValueMapper &Mapper) {
    if (Labels.empty())
      return;
    SmallVector<Constant *> Twins;
    for (BlockAddress *Label : Labels)
      Twins.push_back(Mapper.mapConstant(*Label));
    Constant *List = ConstantStruct::getAnon(Twins);
    new GlobalVariable(Copy, List->getType(), true, GlobalValue::PrivateLinkage, List, LabelsName);
  }

  Error parse(StringRef Text, Module &New, SlotMapping &Slots) const {
    LLVMContext &Context = M.getContext();
    const bool Discards = Context.shouldDiscardValueNames();
    Context.setDiscardValueNames(false);
    Context.disableDebugTypeODRUniquing();
    SourceMgr Sources;
    Sources.AddNewSourceBuffer(MemoryBuffer::getMemBuffer(Text), SMLoc());
    SMDiagnostic Problem;
    // Upgrading debug info would end the process if the module were invalid.
    const bool Failed = LLParser(Text, Sources, Problem, &New, nullptr, Context, &Slots).Run(false);
    Context.setDiscardValueNames(Discards);
    if (Failed)
      return failure("the compiler cannot read the answer: " + Problem.getMessage());
    useDebugFormatOfOriginal(New);
    std::string Complaint;
    raw_string_ostream Complaints(Complaint);
    if (verifyModule(New, &Complaints))
      return failure("the answer is invalid: " + StringRef(Complaint).split('\n').first);
    return Error::success();
  }

  Error matchGlobals(Module &New, ValueToValueMapTy &Back, SmallVectorImpl<GlobalValue *> &Added) {
    SmallVector<GlobalValue *> Unnamed;
    for (GlobalValue &G : Copy.global_values())
      if (!G.hasName())
        Unnamed.push_back(&G);
    std::reverse(Unnamed.begin(), Unnamed.end());
    unsigned Matched = 0;
    for (GlobalValue &G : New.global_values()) {
      const bool IsNumbered = !G.hasName() && !Unnamed.empty();
      GlobalValue *Sent = IsNumbered ? Unnamed.pop_back_val() : Copy.getNamedValue(G.getName());
      GlobalValue *Namesake = M.getNamedValue(G.getName());
      if (GlobalValue *Original = Originals.lookup(Sent)) {
        Back[&G] = Original;
        ++Matched;
      } else if (Sent || G.hasAppendingLinkage()) {
        continue;
      } else if (!Namesake || G.hasLocalLinkage()) {
        Added.push_back(&G);
      } else if (G.isDeclaration() && !Namesake->hasLocalLinkage() &&
                 Namesake->getValueType()->isFunctionTy()) {
        Back[&G] = Namesake;
      } else {
        return failure("the module's own `" + G.getName() + "` hides one that eqsel needs");
      }
    }
    return Matched == Originals.size() ? Error::success() : failure("the answer lacks a global");
  }

  /// A node keeps the number that it was printed with.
  Error matchMetadata(SlotMapping &Slots, ValueToValueMapTy &Back) {
    DenseMap<const Metadata *, Metadata *> Sources;
    for (auto &[Old, Twin] : ToCopy.MD())
      Sources[Twin.get()] = const_cast<Metadata *>(Old);
    ModuleSlotTracker Printer(&Copy, false);
    for (Function *F : Functions) {
      auto *Twin = cast<Function>(ToCopy[F]);
      Printer.incorporateFunction(*Twin);
      Printer.getLocalSlot(&Twin->getEntryBlock()); // numbers are given on the first question
    }
    ModuleSlotTracker::MachineMDNodeListType Printed;
    Printer.collectMDNodes(Printed, 0, UINT_MAX);
    for (auto [Number, Sent] : Printed) {
      auto Found = Slots.MetadataNodes.find(Number);
      if (Found == Slots.MetadataNodes.end() ||
          Found->second->getMetadataID() != Sent->getMetadataID())
        return failure("the answer has other metadata");
      if (Metadata *Old = Sources.lookup(Sent))
        Back.MD()[Found->second.get()].reset(Old);
    }
    return Error::success();
  }

  void matchTypes(SlotMapping &Slots, OriginalTypes &Types) const {
    TypeFinder Sent;
    Sent.run(Copy, false);
    unsigned Number = 0;
    for (StructType *T : Sent)
      if (!T->isLiteral())
        Types.Known[T->hasName() ? Slots.NamedTypes[T->getName()] : Slots.Types[Number++]] = T;
  }

  void adopt(GlobalValue &G, ValueMapper &Mapper) {
    if (auto *F = dyn_cast<Function>(&G)) {
      auto *Own = cast<Function>(Mapper.mapConstant(*F));
      Mapper.remapFunction(*F);
      Own->copyAttributesFrom(F);
      Own->copyMetadata(F, 0);
      replaceBody(*Own, *F, {});
      return;
    }
    G.removeFromParent();
    auto *Variable = cast<GlobalVariable>(&G);
    M.insertGlobalVariable(Variable);
    if (Variable->hasInitializer())
      Variable->setInitializer(Mapper.mapConstant(*Variable->getInitializer()));
  }

  /// The blocks are moved, not copied: they keep the use-list orders that eqsel measured them with.
  static void replaceBody(Function &F, Function &New,
                          ArrayRef<std::pair<BlockAddress *, BasicBlock *>> Heirs) {
    SmallVector<std::unique_ptr<BasicBlock>> Old;
    while (!F.empty()) {
      F.front().dropAllReferences();
      Old.emplace_back(&F.front())->removeFromParent();
    }
    F.stealArgumentListFrom(New);
    F.splice(F.end(), &New);
    for (auto [Label, Heir] : Heirs)
      if (Heir->getParent() == &F)
        Label->replaceAllUsesWith(BlockAddress::get(&F, Heir));
    LLVMContext &Context = F.getContext();
    F.setAttributes(F.getAttributes().removeFnAttributes(Context).addFnAttributes(
        Context, AttrBuilder(Context, New.getAttributes().getFnAttrs())));
  }

  void addCallbacks(Module &New, StringRef Table, ValueMapper &Mapper,
                    decltype(appendToGlobalCtors) Append) {
    if (GlobalVariable *Callbacks = New.getNamedGlobal(Table))
      for (Value *Each : Callbacks->getInitializer()->operands()) {
        auto *Entry = cast<ConstantStruct>(Each);
        const auto Priority = cast<ConstantInt>(Entry->getOperand(0))->getSExtValue();
        Append(M, cast<Function>(Mapper.mapConstant(*Entry->getOperand(1))),
               static_cast<int>(Priority), nullptr);
      }
  }
};

} // namespace eqsel
