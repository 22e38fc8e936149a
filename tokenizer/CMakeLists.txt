target_sources(lockstep_core PRIVATE
  added_tokens.c bpe.c bpe_read.c byte_level.c chat.c config.c decoder_read.c detokenizer.c
  json_parts.c json_tokenizer.c nfc.c pattern.c piece_bpe.c protobuf.c sentencepiece.c
  sentencepiece_shim.cc steps.c steps_read.c text_map.c tiktoken.c tokenizer.c)
target_link_libraries(lockstep_core PUBLIC PkgConfig::pcre2 PkgConfig::sentencepiece)
embed_file(lockstep_core tokenizer_builtin_model assets/tokenizer.model)
