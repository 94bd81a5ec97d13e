from wgnn_jax.cli.main import main

main()
