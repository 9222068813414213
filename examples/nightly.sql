-- One night's work on the clicks table of quickstart.sql. It is safe to run again.
--
--   sqlrec submit -f examples/nightly.sql --var day=2026-03-12

CREATE OR REPLACE VIEW daily_clicks AS SELECT *, shown_at::DATE AS day FROM clicks;

-- Go on from the model in service, with the day before.
SELECT user_id, item_id, genre, price, clicked FROM daily_clicks WHERE day = DATE '{{day}}' - 1
TO TRAIN DeepFM WITH train.epoch = 2, train.keep_versions = 14, embedding.evict_after_steps = 100000
LABEL clicked USING IF EXISTS nightly@prod INTO nightly;

SELECT * FROM daily_clicks WHERE day = '{{day}}'
TO EVALUATE nightly WITH validation.segment = genre INTO nightly_report;

-- It takes over unless it may be clearly worse, on a day that neither has seen.
SELECT * FROM daily_clicks WHERE day = '{{day}}'
TO PROMOTE nightly AS prod WITH promote.min_gain = -0.005, validation.group = user_id;

SELECT day, user_id, item_id, genre, price FROM daily_clicks WHERE day = DATE '{{day}}' + 1
TO PREDICT nightly_scores.p WITH predict.partition_by = day USING nightly@prod;
