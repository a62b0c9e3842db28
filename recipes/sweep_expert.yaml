# Search an expert's rate and length. From the clone, after `make quickstart`:
#   python -m utils sweep recipes/sweep_expert.yaml
stage: expert
output_dir: runs/sweep
trials: 8
keep: 1
metric: f1
flags:
  model_name_or_path: runs/quickstart/multi
  train_file: recipes/sample/domains/train/notices.jsonl
  validation_file: recipes/sample/domains/tune/notices.jsonl
  per_device_train_batch_size: 8
  eval_strategy: "no"
search:
  learning_rate: {low: 3.0e-6, high: 1.0e-4, log: true}
  max_steps: {low: 2, high: 16}
