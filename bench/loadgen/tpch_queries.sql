-- 1. What has been shipped, by state.
SELECT returned, status, SUM(quantity), SUM(price), SUM(price * (1 - discount)),
  SUM(price * (1 - discount) * (1 + tax)), AVG(quantity), AVG(price), AVG(discount), COUNT(*)
FROM lineitem WHERE shipped <= DATE '1998-09-10'
GROUP BY returned, status ORDER BY returned, status;

-- 2. A region's cheapest supplier of each part of some kind.
SELECT s.balance, s.name, n.name, p.part_id, p.maker, s.address, s.phone, s.remark
FROM part p, supplier s, partsupp ps, nation n, region r
WHERE ps.part_id = p.part_id AND ps.supplier_id = s.supplier_id AND n.nation_id = s.nation_id
  AND r.region_id = n.region_id AND r.name = 'region 3' AND p.size = 21 AND p.kind LIKE '%zinc'
  AND ps.unit_cost = (
    SELECT MIN(offer.unit_cost) FROM partsupp offer, supplier rival, nation home, region area
    WHERE offer.part_id = p.part_id AND rival.supplier_id = offer.supplier_id AND home.nation_id = rival.nation_id
      AND area.region_id = home.region_id AND area.name = 'region 3')
ORDER BY s.balance DESC, n.name, s.name, p.part_id LIMIT 100;

-- 3. The most valuable orders yet to be shipped on some day.
SELECT l.order_id, SUM(l.price * (1 - l.discount)) AS net, o.placed, o.ship_priority
FROM customer c, orders o, lineitem l
WHERE o.customer_id = c.customer_id AND l.order_id = o.order_id AND c.segment = 'segment 1'
  AND o.placed < DATE '1995-03-20' AND l.shipped > DATE '1995-03-20'
GROUP BY l.order_id, o.placed, o.ship_priority ORDER BY net DESC, o.placed, l.order_id LIMIT 10;

-- 4. A quarter's orders that had a late line.
SELECT o.priority, COUNT(*) FROM orders o
WHERE o.placed >= DATE '1994-04-01' AND o.placed < DATE '1994-07-01'
  AND EXISTS (SELECT 1 FROM lineitem l WHERE l.order_id = o.order_id AND l.received > l.promised)
GROUP BY o.priority ORDER BY o.priority;

-- 5. A year's trade within each nation of a region.
SELECT n.name, SUM(l.price * (1 - l.discount)) AS net
FROM customer c, orders o, lineitem l, supplier s, nation n, region r
WHERE o.customer_id = c.customer_id AND l.order_id = o.order_id AND s.supplier_id = l.supplier_id
  AND s.nation_id = c.nation_id AND n.nation_id = s.nation_id AND r.region_id = n.region_id AND r.name = 'region 2'
  AND o.placed >= DATE '1996-01-01' AND o.placed < DATE '1997-01-01'
GROUP BY n.name ORDER BY net DESC, n.name;

-- 6. What some discounts cost in a year.
SELECT SUM(price * discount) FROM lineitem
WHERE shipped >= DATE '1995-01-01' AND shipped < DATE '1996-01-01' AND discount BETWEEN 0.03 AND 0.05
  AND quantity < 25;

-- 7. Trade between two nations, by year.
SELECT seller, buyer, in_year, SUM(net) FROM (
  SELECT origin.name AS seller, target.name AS buyer, EXTRACT(YEAR FROM l.shipped) AS in_year,
    l.price * (1 - l.discount) AS net
  FROM supplier s, lineitem l, orders o, customer c, nation origin, nation target
  WHERE l.supplier_id = s.supplier_id AND o.order_id = l.order_id AND c.customer_id = o.customer_id
    AND origin.nation_id = s.nation_id AND target.nation_id = c.nation_id
    AND (origin.name = 'nation 4' AND target.name = 'nation 9' OR origin.name = 'nation 9' AND target.name = 'nation 4')
    AND l.shipped BETWEEN DATE '1995-01-01' AND DATE '1996-12-31') trade
GROUP BY seller, buyer, in_year ORDER BY seller, buyer, in_year;

-- 8. A nation's share of a region's market for one kind of part.
SELECT in_year, SUM(CASE WHEN seller = 'nation 6' THEN net ELSE 0 END) / SUM(net) FROM (
  SELECT EXTRACT(YEAR FROM o.placed) AS in_year, l.price * (1 - l.discount) AS net, origin.name AS seller
  FROM part p, supplier s, lineitem l, orders o, customer c, nation target, nation origin, region r
  WHERE l.part_id = p.part_id AND l.supplier_id = s.supplier_id AND o.order_id = l.order_id
    AND c.customer_id = o.customer_id AND target.nation_id = c.nation_id AND r.region_id = target.region_id
    AND origin.nation_id = s.nation_id AND r.name = 'region 1' AND p.kind = 'budget cast iron'
    AND o.placed BETWEEN DATE '1995-01-01' AND DATE '1996-12-31') market
GROUP BY in_year ORDER BY in_year;

-- 9. The profit on parts with a word in their name, by nation and year.
SELECT seller, in_year, SUM(profit) FROM (
  SELECT n.name AS seller, EXTRACT(YEAR FROM o.placed) AS in_year,
    l.price * (1 - l.discount) - ps.unit_cost * l.quantity AS profit
  FROM part p, supplier s, lineitem l, partsupp ps, orders o, nation n
  WHERE s.supplier_id = l.supplier_id AND ps.supplier_id = l.supplier_id AND ps.part_id = l.part_id
    AND p.part_id = l.part_id AND o.order_id = l.order_id AND n.nation_id = s.nation_id AND p.name LIKE '%hue17%') lines
GROUP BY seller, in_year ORDER BY seller, in_year DESC;

-- 10. The customers who sent most back in a quarter.
SELECT c.customer_id, c.name, SUM(l.price * (1 - l.discount)) AS lost, c.balance, n.name, c.address, c.phone, c.remark
FROM customer c, orders o, lineitem l, nation n
WHERE o.customer_id = c.customer_id AND l.order_id = o.order_id AND n.nation_id = c.nation_id AND l.returned = 'R'
  AND o.placed >= DATE '1993-07-01' AND o.placed < DATE '1993-10-01'
GROUP BY c.customer_id, c.name, c.balance, c.phone, n.name, c.address, c.remark
ORDER BY lost DESC, c.customer_id LIMIT 20;

-- 11. The parts that are much of a nation's stock.
SELECT ps.part_id, SUM(ps.unit_cost * ps.available) AS worth FROM partsupp ps, supplier s, nation n
WHERE s.supplier_id = ps.supplier_id AND n.nation_id = s.nation_id AND n.name = 'nation 7'
GROUP BY ps.part_id
HAVING SUM(ps.unit_cost * ps.available) > (
  SELECT SUM(ps.unit_cost * ps.available) * 3 / COUNT(*) FROM partsupp ps, supplier s, nation n
  WHERE s.supplier_id = ps.supplier_id AND n.nation_id = s.nation_id AND n.name = 'nation 7')
ORDER BY worth DESC, ps.part_id;

-- 12. Lines that two carriers made late, by urgency.
SELECT l.carrier, SUM(CASE WHEN o.priority = 'priority 0' OR o.priority = 'priority 1' THEN 1 ELSE 0 END),
  SUM(CASE WHEN o.priority <> 'priority 0' AND o.priority <> 'priority 1' THEN 1 ELSE 0 END)
FROM orders o, lineitem l
WHERE l.order_id = o.order_id AND l.carrier IN ('carrier 2', 'carrier 5') AND l.received > l.promised
  AND l.shipped < l.promised AND l.received >= DATE '1996-01-01' AND l.received < DATE '1997-01-01'
GROUP BY l.carrier ORDER BY l.carrier;

-- 13. How many customers have how many ordinary orders.
SELECT ordered, COUNT(*) AS customers FROM (
  SELECT c.customer_id, COUNT(o.order_id) AS ordered
  FROM customer c LEFT JOIN orders o ON o.customer_id = c.customer_id AND o.remark NOT LIKE '%hue03%hue44%'
  GROUP BY c.customer_id) counts
GROUP BY ordered ORDER BY customers DESC, ordered DESC;

-- 14. The share of a month's takings that came from parts on offer.
SELECT 100 * SUM(CASE WHEN p.kind LIKE 'offer%' THEN l.price * (1 - l.discount) ELSE 0 END)
  / SUM(l.price * (1 - l.discount))
FROM lineitem l, part p
WHERE p.part_id = l.part_id AND l.shipped >= DATE '1994-11-01' AND l.shipped < DATE '1994-12-01';

-- 15. A quarter's best supplier.
WITH takings AS (
  SELECT supplier_id, SUM(price * (1 - discount)) AS net FROM lineitem
  WHERE shipped >= DATE '1997-01-01' AND shipped < DATE '1997-04-01' GROUP BY supplier_id)
SELECT s.supplier_id, s.name, s.address, s.phone, t.net FROM supplier s, takings t
WHERE t.supplier_id = s.supplier_id AND t.net = (SELECT MAX(net) FROM takings) ORDER BY s.supplier_id;

-- 16. How many blameless suppliers each sort of part has.
SELECT p.brand, p.kind, p.size, COUNT(DISTINCT ps.supplier_id) AS suppliers FROM partsupp ps, part p
WHERE p.part_id = ps.part_id AND p.brand <> 'brand 32' AND p.kind NOT LIKE 'heavy milled%'
  AND p.size IN (2, 8, 13, 22, 27, 31, 40, 47)
  AND ps.supplier_id NOT IN (SELECT supplier_id FROM supplier WHERE remark LIKE '%hue05%hue6%')
GROUP BY p.brand, p.kind, p.size ORDER BY suppliers DESC, p.brand, p.kind, p.size;

-- 17. A year's takings from unusually small lines of some parts.
SELECT SUM(l.price) / 7 FROM lineitem l, part p
WHERE p.part_id = l.part_id AND p.brand = 'brand 14' AND p.container = 'medium crate'
  AND l.quantity < (SELECT 0.2 * AVG(other.quantity) FROM lineitem other WHERE other.part_id = p.part_id);

-- 18. The largest orders, and whose they are.
SELECT c.name, c.customer_id, o.order_id, o.placed, o.total, SUM(l.quantity) FROM customer c, orders o, lineitem l
WHERE o.customer_id = c.customer_id AND l.order_id = o.order_id
  AND o.order_id IN (SELECT order_id FROM lineitem GROUP BY order_id HAVING SUM(quantity) > 280)
GROUP BY c.name, c.customer_id, o.order_id, o.placed, o.total ORDER BY o.total DESC, o.placed, o.order_id LIMIT 100;

-- 19. The takings from three sorts of line.
SELECT SUM(l.price * (1 - l.discount)) FROM lineitem l, part p
WHERE p.part_id = l.part_id AND l.carrier IN ('carrier 0', 'carrier 1') AND l.handling = 'handling 0'
    AND p.brand = 'brand 11' AND p.container IN ('small box', 'small crate', 'small bag', 'small tin')
    AND l.quantity BETWEEN 2 AND 12 AND p.size BETWEEN 1 AND 5
  OR p.part_id = l.part_id AND l.carrier IN ('carrier 0', 'carrier 1') AND l.handling = 'handling 0'
    AND p.brand = 'brand 24' AND p.container IN ('medium box', 'medium jar', 'medium bag', 'medium drum')
    AND l.quantity BETWEEN 12 AND 22 AND p.size BETWEEN 1 AND 10
  OR p.part_id = l.part_id AND l.carrier IN ('carrier 0', 'carrier 1') AND l.handling = 'handling 0'
    AND p.brand = 'brand 43' AND p.container IN ('large box', 'large crate', 'large sack', 'large tin')
    AND l.quantity BETWEEN 22 AND 32 AND p.size BETWEEN 1 AND 15;

-- 20. A nation's suppliers who hold over half of what they shipped of some part in a year.
SELECT s.name, s.address FROM supplier s, nation n
WHERE n.nation_id = s.nation_id AND n.name = 'nation 3' AND s.supplier_id IN (
  SELECT ps.supplier_id FROM partsupp ps
  WHERE ps.part_id IN (SELECT part_id FROM part WHERE name LIKE 'hue28%') AND ps.available > (
    SELECT 0.5 * SUM(l.quantity) FROM lineitem l
    WHERE l.part_id = ps.part_id AND l.supplier_id = ps.supplier_id
      AND l.shipped >= DATE '1996-01-01' AND l.shipped < DATE '1997-01-01'))
ORDER BY s.name;

-- 21. A nation's suppliers who alone kept a shared order waiting.
SELECT s.name, COUNT(*) AS waits FROM supplier s, lineitem l, orders o, nation n
WHERE l.supplier_id = s.supplier_id AND o.order_id = l.order_id AND n.nation_id = s.nation_id
  AND n.name = 'nation 20' AND o.status = 'F' AND l.received > l.promised
  AND EXISTS (SELECT 1 FROM lineitem other WHERE other.order_id = l.order_id AND other.supplier_id <> l.supplier_id)
  AND NOT EXISTS (
    SELECT 1 FROM lineitem late
    WHERE late.order_id = l.order_id AND late.supplier_id <> l.supplier_id AND late.received > late.promised)
GROUP BY s.name ORDER BY waits DESC, s.name LIMIT 100;

-- 22. Well-off customers who have never ordered, by dialling code.
SELECT code, COUNT(*), SUM(balance) FROM (
  SELECT SUBSTR(c.phone, 1, 2) AS code, c.balance FROM customer c
  WHERE SUBSTR(c.phone, 1, 2) IN ('11', '14', '19', '22', '26', '27', '33')
    AND c.balance > (
      SELECT AVG(balance) FROM customer
      WHERE balance > 0 AND SUBSTR(phone, 1, 2) IN ('11', '14', '19', '22', '26', '27', '33'))
    AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.customer_id)) idle
GROUP BY code ORDER BY code;
