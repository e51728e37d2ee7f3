name: rainbow
