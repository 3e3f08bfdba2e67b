-- A warehouse has taken what its districts have.
SELECT w FROM warehouses h WHERE takings != (SELECT SUM(takings) FROM districts WHERE w = h.w);

-- A district's last order is the one before its next, and is new if any is.
SELECT w, d FROM districts t
WHERE next_order - 1 != (SELECT MAX(o) FROM all_orders WHERE w = t.w AND d = t.d)
  OR next_order - 1 != (SELECT MAX(o) FROM new_orders WHERE w = t.w AND d = t.d);

-- A district's new orders have no gaps.
SELECT w, d FROM new_orders GROUP BY w, d HAVING MAX(o) - MIN(o) + 1 != COUNT(*);

-- An order is new exactly if it has no carrier.
SELECT w, d, o FROM all_orders a LEFT JOIN (SELECT w, d, o, 1 AS found FROM new_orders) n USING (w, d, o)
WHERE (carrier IS NULL) != (found IS NOT NULL);

-- An order has the lines that it says, which are delivered exactly if it has a carrier.
SELECT w, d, o FROM all_orders a
LEFT JOIN (SELECT w, d, o, COUNT(*) AS n, COUNT(delivered) AS gone FROM order_lines GROUP BY w, d, o) l USING (w, d, o)
WHERE n IS NULL OR n != line_count OR gone != CASE WHEN carrier IS NULL THEN 0 ELSE n END;

-- A district has taken what was paid there.
SELECT w, d FROM districts
LEFT JOIN (SELECT paid_w AS w, paid_d AS d, SUM(amount) AS total FROM history GROUP BY paid_w, paid_d) h USING (w, d)
WHERE takings != COALESCE(total, 0);

-- A customer has paid what the history says.
SELECT w, d, c FROM customers
LEFT JOIN (SELECT w, d, c, SUM(amount) AS total, COUNT(*) AS n FROM history GROUP BY w, d, c) h USING (w, d, c)
WHERE n IS NULL OR paid != total OR payments != n;

-- A customer owes for what was delivered, less what was paid.
SELECT w, d, c FROM customers LEFT JOIN (
  SELECT w, d, c, SUM(amount) AS total FROM all_orders JOIN order_lines USING (w, d, o)
  WHERE delivered IS NOT NULL GROUP BY w, d, c) l USING (w, d, c)
WHERE balance != COALESCE(total, 0) - paid;
