# Turns a header into that of the 2017 interface. Both handles are `void *`, but c2hs tells them apart by name.
/^#define MXNET_C_API_H_$/a\
#define MXNET_LEGACY_ABI
s/NNGraphGetJSONAttr(GraphHandle/NNGraphGetJSONAttr(SymbolHandle/
