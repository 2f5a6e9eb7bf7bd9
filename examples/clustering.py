"""Cluster handwritten digits on their scores, and compare with clustering the pixels."""

from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from streampca import PCA

pixels, digits = load_digits(return_X_y=True)
scores = PCA(n_components=0.8).fit_transform(pixels)

print("Agreement of ten k-means clusters with the true digits (0 is chance, 1 is perfect)")
for name, features in (("pixels", pixels), ("scores", scores)):
    clusters = KMeans(10, n_init=10, random_state=0).fit_predict(features)
    agreement = adjusted_rand_score(digits, clusters)
    print(f"{features.shape[1]} {name}: adjusted Rand index {agreement:.3f}")
