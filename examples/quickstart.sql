-- Make a click log. Each user has a favourite genre, and clicks more on cheap items and at night.
CREATE OR REPLACE TABLE clicks AS
WITH shown AS (
    SELECT
        n,
        hash('user' || n) % 300 AS user_id,
        hash('item' || n) % 500 AS item_id,
        TIMESTAMP '2026-03-01' + n * INTERVAL 20 SECOND AS shown_at
    FROM range(60000) AS numbers(n)
), described AS (
    SELECT
        *,
        ['drama', 'comedy', 'sport', 'news'][(item_id % 4)::INTEGER + 1] AS genre,
        round(1.01 ** item_id, 2) AS price
    FROM shown
)
SELECT
    user_id, item_id, genre, price, shown_at,
    hash('click' || n) % 1000 / 1000 < 1 / (1 + exp(
        1.5 - 3 * (user_id % 4 = item_id % 4)::INTEGER + 0.3 * ln(price)
        - (hour(shown_at) >= 20)::INTEGER
    )) AS clicked
FROM described;

-- Train on the first twelve days.
SELECT * FROM clicks WHERE shown_at < '2026-03-13'
TO TRAIN DeepFM WITH model.hidden_units = [64, 32]
COLUMN EMBEDDING(user_id, 16), EMBEDDING(item_id, 16)
LABEL clicked
INTO ctr;

-- Measure the model on the days that it has not seen.
SELECT * FROM clicks WHERE shown_at >= '2026-03-13'
TO EVALUATE ctr;

-- Score those days into a table.
SELECT * EXCLUDE (clicked) FROM clicks WHERE shown_at >= '2026-03-13'
TO PREDICT scored.click_probability USING ctr;

SELECT user_id, item_id, genre, price, click_probability
FROM scored
ORDER BY click_probability DESC
LIMIT 5;
