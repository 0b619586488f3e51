"""jaxlin's PLS ahead of scikit-learn's SVM, in scikit-learn's own pipeline and search."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from jaxlin.sklearn import PLSRegression

X_train, X_test, y_train, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
search = GridSearchCV(
    make_pipeline(PLSRegression(), SVC()), {"plsregression__n_components": [2, 5], "svc__C": [0.1, 1, 10]}
)
search.fit(X_train, y_train)
print(f"{search.best_params_}: test accuracy {search.score(X_test, y_test):.3f}")
