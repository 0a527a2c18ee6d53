"""Write orders.csv and products.csv: a year of a made-up shop, with habits, follow-up purchases and seasons."""

from pathlib import Path

import numpy as np
import pandas as pd

# The first of each range is bought once, and leads to the second. The others are used up.
RANGES = {
    "coffee": ["Coffee grinder", "Grinder brush", "House blend", "Espresso beans", "Decaf beans", "Paper filters"],
    "tea": ["Teapot", "Tea cosy", "Assam", "Earl Grey", "Sencha", "Rooibos"],
    "baking": ["Loaf tin", "Cooling rack", "Bread flour", "Rye flour", "Dried yeast", "Baking paper"],
    "pasta": ["Pasta machine", "Drying stand", "Semolina", "Tinned tomatoes", "Olive oil", "Parmesan"],
    "breakfast": ["Toaster", "Toast rack", "Marmalade", "Honey", "Oats", "Granola"],
    "wok": ["Wok", "Bamboo steamer", "Soy sauce", "Sesame oil", "Rice noodles", "Jasmine rice"],
}
SEASONS = {"Easter egg": 95, "Lemonade": 190, "Pumpkin soup": 285, "Mince pies": 355}  # each one's best day


def main() -> None:
    generator, folder = np.random.default_rng(0), Path(__file__).parent
    names = [name for own in RANGES.values() for name in own] + list(SEASONS)
    skus, rows = [f"SKU-{100 + at}" for at in range(len(names))], []
    for customer in range(1001, 1401):
        appetite = np.outer(generator.dirichlet([0.25] * len(RANGES)), [1, 0, 1, 1, 1, 1]).ravel()
        appetite *= generator.gamma(1, size=len(appetite))
        for day in np.sort(generator.uniform(0, 364, 1 + generator.poisson(4))):
            weights = np.append(appetite / appetite.sum(), np.exp(-(((day - np.array([*SEASONS.values()])) / 20) ** 2)))
            time = (pd.Timestamp("2025-01-01") + pd.Timedelta(days=day)).floor("min")
            for at in np.unique(generator.choice(len(names), 1 + generator.poisson(1.5), p=weights / weights.sum())):
                rows.append((time, customer, skus[at], 1 if at % 6 < 2 else generator.integers(1, 4)))
                if at < len(appetite) and at % 6 < 2:
                    appetite[at], appetite[at + 1] = 0, appetite[at + 1] + appetite.sum() * (at % 6 == 0)
    orders = pd.DataFrame(sorted(rows), columns=["order_date", "customer_id", "sku", "quantity"])
    orders.to_csv(folder / "orders.csv", index=False)
    categories = [name for name, own in RANGES.items() for _ in own] + ["seasonal"] * len(SEASONS)
    pd.DataFrame({"sku": skus, "name": names, "category": categories}).to_csv(folder / "products.csv", index=False)


if __name__ == "__main__":
    main()
