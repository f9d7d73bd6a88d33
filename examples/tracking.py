"""Send every metric to an experiment tracker. `mlflow ui --backend-store-uri sqlite:///mlflow.db` shows them."""

import mlflow

import surefoot


def log(report):
    mlflow.log_metrics({name: value for name, value in report.items() if value is not None}, step=report["step"])


if __name__ == "__main__":
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run() as tracked:
        run = surefoot.train("trpo", "CartPole-v1", steps=3000, callback=log)
        mlflow.log_params(run.settings)
    returns = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "episode/return")
    print({"tracked": [each.value for each in returns], "logged": [line["episode/return"] for line in run.metrics]})
