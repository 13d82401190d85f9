from .evaluation import evaluate as evaluate
from .launch import train as train
from .shortcuts import generate as generate
