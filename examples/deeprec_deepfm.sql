-- DeepRec's DeepFM on a file in Criteo's format: the columns clicked, I1 to I13 and C1 to C26.
--
--   python benchmarks/make_clicks.py criteo.parquet 200000
--   sqlrec -f examples/deeprec_deepfm.sql --var file=criteo.parquet --var steps=400
--
-- Criteo's own files have no header. Name their columns with read_csv(…, names = […]).

SELECT clicked, COLUMNS('^[IC]\d+$') FROM '{{file}}'
TO TRAIN DeepFM
WITH model.hidden_units = [1024, 256, 32],
     model.final_hidden_units = [128, 64],
     model.batch_norm = true,
     model.loss = MeanSquaredError,
     model.optimizer = AdamAsync,
     optimizer.learning_rate = 0.001,
     train.batch_size = 512,
     train.max_steps = {{steps}},
     validation.split = 0.1
COLUMN DENSE("I\d+"), EMBEDDING(CATEGORY_HASH("C\d+", 10000), 64)
LABEL clicked INTO deeprec;
