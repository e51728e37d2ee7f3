name: xqc
