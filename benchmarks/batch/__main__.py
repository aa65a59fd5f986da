from benchmarks.batch.compare import main

main()
