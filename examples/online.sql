-- A feed whose posts are new every day. Run it again after more days have come: it takes only those.

CREATE TABLE IF NOT EXISTS feed_events AS
SELECT DATE '2026-03-01' + (n // 5000)::INT AS day,
       hash('user' || n) % 500 AS user_id,
       n // 5000 * 40 + hash('post' || n) % 200 AS post_id,
       hash('like' || n) % 100 < 5 + 25 * (user_id % 2) + 50 * (hash(post_id) % 2) AS liked
FROM range(50000) t(n);

SELECT * FROM feed_events
TO TRAIN DeepFM
WITH train.online_by = day, train.save_model_every = 5, train.keep_versions = 4,
     model.hidden_units = [32]
COLUMN EMBEDDING(post_id, 16, min_count = 3, evict_after_steps = 300, fallback_buckets = 16)
LABEL liked USING IF EXISTS feed INTO feed;

SHOW EMBEDDINGS feed COLUMN post_id INTO post_vectors;
SELECT id, count FROM post_vectors ORDER BY count DESC LIMIT 5;
