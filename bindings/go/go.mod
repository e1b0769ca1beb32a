module kvsafe.invalid/kvsafe

go 1.19
