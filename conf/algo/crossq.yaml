name: crossq
