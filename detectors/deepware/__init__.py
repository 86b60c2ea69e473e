"""DeepWare: ransomware seen in short windows of performance counters."""
